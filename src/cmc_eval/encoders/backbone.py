"""What an adapter tells FrozenEncoder about one family of networks."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from cmc_eval.encoders.pooling import grid_pooled
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError
from cmc_eval.findings import Finding

EMBEDDING = "embedding"
SIZE_ERRORS = (RuntimeError, ValueError, AssertionError, TypeError)  # how networks refuse a size
WRAP_IT = "Name its layers yourself with FrozenEncoder.from_module(model, layers=[...])."


@dataclass
class LayerOutput:
    """One layer's features for a batch."""

    grid: torch.Tensor  # (B, C, H, W): a feature map, or patch tokens in their places
    cls: torch.Tensor | None = None  # (B, C): the class token
    own: Callable[[], torch.Tensor] | None = None  # (B, D): what the model's classifier or projection reads
    patches: torch.Tensor | None = None  # (B, N, C), where they are more than `grid`, which averages over time


class Backbone(nn.Module, ABC):
    """An adapter. Subclasses set `layer_names`, shallow to deep, and implement `run`, `architecture` and `save`."""

    layer_names: list[str]
    library = ""
    revision: str | None = None  # the Hub commit
    adapter: dict[str, Any] | None = None
    patch_size: int | None = None
    frames = 1  # of one input; more for a model that takes a whole clip
    default_pooling = "default"
    has_trained_class_token = True
    head_reads_own_feature = True  # False where its library's head reads something other than what was trained
    pools_by_attention = False
    had_class_token_in_format_1 = True
    min_crop_area = 0.08
    views: tuple[str, ...] = ("RGB",)
    # Digests, (N, 16) uint8, of the items that pre-training saw, where that is known.
    seen_items: np.ndarray | None = None
    memory_format = torch.channels_last
    reorders_kernels = True

    def __init__(self, network: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.network: Any = network.eval()
        self.model_args: dict[str, Any] = {}
        self.findings: list[Finding] = []
        self.ignored_weights: list[str] = []
        self.use_preprocessing(preprocessing)
        for part in network.modules() if self.reorders_kernels else ():
            if isinstance(part, nn.Conv2d):  # as the input is laid out; otherwise every batch reorders them again
                part.weight.data = part.weight.data.contiguous(memory_format=self.memory_format)

    def use_preprocessing(self, preprocessing: Preprocessing) -> None:
        self.preprocessing = preprocessing
        # On the device, so that no batch waits for a copy; (x - 255 mean) / (255 std) on uint8 values.
        self.pixel_mean: torch.Tensor
        self.pixel_std: torch.Tensor
        self.register_buffer("pixel_mean", 255.0 * torch.tensor(preprocessing.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("pixel_std", 255.0 * torch.tensor(preprocessing.std).view(3, 1, 1), persistent=False)

    def describe(self) -> dict[str, Any]:
        """For the record: choices of its library that a reader could not tell from its name."""
        return {}

    @abstractmethod
    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        """One forward pass; the result holds at least `layers`. A clip's frames are rows of the input."""

    @abstractmethod
    def architecture(self) -> dict[str, Any]:
        """Everything besides the weights and the preprocessing that decides the features, as JSON values."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the network to `folder` in its own library's format."""

    def example_stacks(self, count: int) -> torch.Tensor:
        """Fixed noise, shaped like a batch of stacks."""
        shape = (count * self.frames, 3, *self.preprocessing.crop)
        return torch.from_numpy(np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8))

    def to_pixel_values(self, stacks: torch.Tensor) -> torch.Tensor:
        """A batch of stacks, already on the device, as the network's input."""
        values = (stacks - self.pixel_mean).div_(self.pixel_std)
        return (values.flip(1) if self.preprocessing.bgr else values).contiguous(memory_format=self.memory_format)

    def pool_grid(self, layer: str, grid: torch.Tensor) -> torch.Tensor:
        """The `grid` pooling of one layer, (B, D)."""
        return grid_pooled(grid)

    def key_layouts(self) -> list[Mapping[str, torch.Tensor]]:
        """The tensors that a checkpoint must hold, under each set of names that they go by."""
        return [self.network.state_dict()]

    def load_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        """Take the tensors of one of `key_layouts`."""
        self.network.load_state_dict(weights, strict=False)


class TwoTowers(Backbone):
    """An image-text model. Its one layer is the image's embedding, as no other can be compared with a text."""

    layer_names = [EMBEDDING]  # noqa: RUF012

    @abstractmethod
    def embed_pixels(self, pixel_values: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def embed_tokens(self, tokens: Sequence[Sequence[int]]) -> torch.Tensor: ...

    @abstractmethod
    def tokenize(self, texts: Sequence[str]) -> tuple[list[list[int]], int]:
        """Each text's token ids, and how many texts were cut."""

    @abstractmethod
    def describe_text(self) -> dict[str, Any]:
        """Its `padding` and its `max_length`."""

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        vectors = functional.normalize(self.embed_pixels(pixel_values).float(), dim=1)
        return {EMBEDDING: LayerOutput(vectors[:, :, None, None], own=lambda: vectors)}


def no_text_tower(name: str) -> InputError:
    return InputError(
        f"{name} has no text tower, so it cannot compare images with texts. Name a CLIP or SigLIP model of "
        "transformers or open_clip, such as google/siglip-base-patch16-224, or score this one with `cmc-eval probe`."
    )


def optional_library(module: str, extra: str, user: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f'{user} needs {module}, which is not installed. Run: pip install ".[{extra}]"') from error


def is_close(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and bool((first - second).norm() <= 1e-5 * second.norm())


@contextmanager
def tapped(
    modules: Mapping[str, nn.Module], keep: Callable[[tuple[Any, ...], Any], Any] | None = None
) -> Iterator[dict[str, list[Any]]]:
    """Collect what each module returns during a forward pass, or `keep(inputs, output)`, once per call."""
    calls: dict[str, list[Any]] = {}

    def recorder(name: str) -> Callable[..., None]:
        def record(_module: nn.Module, inputs: tuple[Any, ...], output: object) -> None:
            output = output[0] if isinstance(output, tuple | list) else output
            calls.setdefault(name, []).append(keep(inputs, output) if keep else output)

        return record

    handles = [module.register_forward_hook(recorder(name)) for name, module in modules.items()]
    try:
        yield calls
    finally:
        for handle in handles:
            handle.remove()


def tokens_to_grid(patches: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """(B, rows x columns, C) as (B, C, rows, columns), without a copy."""
    return patches.unflatten(1, (rows, columns)).permute(0, 3, 1, 2)


def numbered(kind: str, count: int) -> list[str]:
    return [f"{kind}{number}" for number in range(1, count + 1)]
