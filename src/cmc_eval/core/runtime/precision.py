"""Keeps the caller's settings from changing a run's arithmetic, so that the precision on record is the one used."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import backends

_KERNELS: tuple[Any, ...] = (
    backends.cuda.matmul,
    backends.cudnn.conv,  # type: ignore[attr-defined]
    backends.cudnn.rnn,  # type: ignore[attr-defined]
    backends.mkldnn.matmul,  # type: ignore[attr-defined]
    backends.mkldnn.conv,  # type: ignore[attr-defined]
    backends.mkldnn.rnn,  # type: ignore[attr-defined]
)


@contextmanager
def full_float32() -> Iterator[None]:
    """Turn off a caller's autocast, and TF32 or bf16 inside float32 products. cuDNN's default is TF32."""
    with ExitStack() as undo:
        for kernel in _KERNELS:
            undo.callback(setattr, kernel, "fp32_precision", kernel.fp32_precision)
        # PyTorch keeps two older switches, which must agree with those, and which it refuses to read once they do not.
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        with suppress(RuntimeError):
            undo.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
        torch.set_float32_matmul_precision("highest")
        backends.cudnn.allow_tf32 = False
        for kernel in _KERNELS:
            kernel.fp32_precision = "ieee"
        for kind in ("cpu", "cuda", "mps", "xpu"):
            if torch.is_autocast_enabled(kind):
                undo.enter_context(torch.autocast(kind, enabled=False))
        yield
