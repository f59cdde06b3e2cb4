"""Watches a network's modules during a forward pass."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import nn


@contextmanager
def forward_hook(modules: Iterable[nn.Module], hook: Callable[..., None]) -> Iterator[None]:
    """Call `hook(module, inputs, output)` whenever one of `modules` runs inside the block."""
    with ExitStack() as handles:
        for module in modules:
            handles.enter_context(module.register_forward_hook(hook))
        yield


@contextmanager
def recorded_outputs(
    modules: Mapping[str, nn.Module], keep: Callable[[tuple[Any, ...], Any], Any] | None = None
) -> Iterator[dict[str, list[Any]]]:
    """Yield a dict that collects, for each call of a module, its output or `keep(inputs, output)`."""
    calls: dict[str, list[Any]] = {}

    def record(name: str, _module: nn.Module, inputs: tuple[Any, ...], output: object) -> None:
        if isinstance(output, tuple | list):
            output = output[0]
        if keep is not None:
            output = keep(inputs, output)
        calls.setdefault(name, []).append(output)

    with ExitStack() as handles:
        for name, module in modules.items():
            handles.enter_context(module.register_forward_hook(partial(record, name)))
        yield calls
