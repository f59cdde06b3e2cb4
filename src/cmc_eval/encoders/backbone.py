"""What an adapter tells FrozenEncoder about one family of networks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from cmc_eval.encoders.pooling import grid_pooled
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.encoders.readers import FrameSampling, StackReader
from cmc_eval.errors import InputError
from cmc_eval.findings import Finding

if TYPE_CHECKING:  # they load `datasets`, which an encoder alone does not need
    from cmc_eval.data.facts import DatasetFacts
    from cmc_eval.data.source import CacheDir

EMBEDDING = "embedding"
SIZE_ERRORS = (RuntimeError, ValueError, AssertionError, TypeError)  # how networks refuse a size
FROM_MODULE_HINT = "Name its layers yourself with FrozenEncoder.from_module(model, layers=[...])."


@dataclass
class LayerOutput:
    """One layer's features for a batch."""

    grid: torch.Tensor  # (B, C, H, W): a feature map, or patch tokens in their places
    class_token: torch.Tensor | None = None  # (B, C)
    # Computes (B, D): what the model's classifier or projection reads, which is `--pooling own`.
    own_feature: Callable[[], torch.Tensor] | None = None
    projected: Callable[[], torch.Tensor] | None = None  # computes that through CLIP's projection
    patches: torch.Tensor | None = None  # (B, N, C), where they are more than `grid`, which averages over time

    def patch_mean(self) -> torch.Tensor:
        return self.grid.float().mean(dim=(2, 3))

    def as_tokens(self) -> torch.Tensor:
        """Return (B, N, C): any class token, then the patches."""
        tokens = self.patches
        if tokens is None:
            tokens = self.grid.flatten(2).mT
        if self.class_token is not None and self.class_token.shape[1] == tokens.shape[2]:
            tokens = torch.cat([self.class_token[:, None], tokens], dim=1)
        return tokens


class Backbone(nn.Module, ABC):
    """An adapter. Subclasses set `layer_names`, shallow to deep, and implement `run`, `architecture` and `save`."""

    layer_names: list[str]
    library = ""
    revision: str | None = None  # the Hub commit
    adapter: dict[str, Any] | None = None  # what the record says about a PEFT adapter that was merged
    patch_size: int | None = None
    frames = 1  # of one input; more for a model that takes a whole clip
    default_pooling = "default"
    has_trained_class_token = True
    head_reads_own_feature = True  # False where its library's head reads something other than what was trained
    pools_by_attention = False
    has_projection = False  # into the space that it shares with texts
    min_crop_area = 0.08
    views: tuple[str, ...] = ("RGB",)
    intrinsics: Sequence[float] | None = None  # the camera behind its `normals` view, where it states one
    # Digests, (N, 16) uint8, of the items that pre-training saw, where that is known.
    seen_items: np.ndarray | None = None
    memory_format = torch.channels_last
    reorders_kernels = True

    pixel_mean: torch.Tensor
    pixel_std: torch.Tensor

    def __init__(self, network: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.network: Any = network.eval()
        self.model_args: dict[str, Any] = {}
        self.findings: list[Finding] = []
        self.ignored_weights: list[str] = []
        self.use_preprocessing(preprocessing)
        if self.reorders_kernels:
            self._reorder_kernels()

    def _reorder_kernels(self) -> None:
        """Lay the kernels out in memory as the input is. Otherwise every batch reorders them again."""
        for module in self.network.modules():
            if isinstance(module, nn.Conv2d):
                module.weight.data = module.weight.data.contiguous(memory_format=self.memory_format)

    def use_preprocessing(self, preprocessing: Preprocessing) -> None:
        self.preprocessing = preprocessing
        # On the device, so that no batch waits for a copy; (x - 255 mean) / (255 std) on values from 0 to 255.
        self.register_buffer("pixel_mean", 255.0 * torch.tensor(preprocessing.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("pixel_std", 255.0 * torch.tensor(preprocessing.std).view(-1, 1, 1), persistent=False)

    @abstractmethod
    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        """Return the outputs of at least `layers`, from one forward pass. A clip's frames are rows of the input."""

    @abstractmethod
    def architecture(self) -> dict[str, Any]:
        """Return everything besides the weights and the preprocessing that decides the features, as JSON values."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the network to `folder` in its own library's format."""

    def describe(self) -> dict[str, Any]:
        """Return, for the record, the choices of its library that a reader could not tell from its name."""
        return {}

    def blocks(self) -> dict[str, nn.Module]:
        """Return the module whose output each layer is, shallow to deep, as far as that is known."""
        return {}

    def reader(self, facts: "DatasetFacts", sampling: FrameSampling | None, cache_dir: "CacheDir") -> StackReader:
        """Return the reader that turns a dataset's rows into stacks. A family that needs more than RGB has its own."""
        return StackReader(self.preprocessing, sampling)

    def example_stacks(self, count: int) -> torch.Tensor:
        """Return fixed noise, shaped like a batch of stacks."""
        shape = (count * self.frames, self.preprocessing.channels, *self.preprocessing.crop)
        return torch.from_numpy(np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8))

    def to_pixel_values(self, stacks: torch.Tensor) -> torch.Tensor:
        """Return the network's input for a batch of stacks that is already on the device."""
        pixel_values = (stacks - self.pixel_mean).div_(self.pixel_std)
        if self.preprocessing.bgr:
            pixel_values = pixel_values.flip(1)
        return pixel_values.contiguous(memory_format=self.memory_format)

    def pool_grid(self, layer: str, grid: torch.Tensor) -> torch.Tensor:
        """Return the `grid` pooling of one layer, (B, D)."""
        return grid_pooled(grid)

    def project(self, pixel_values: torch.Tensor, own_feature: torch.Tensor) -> torch.Tensor:
        """Return the images' embeddings, not normalised, for a network that `has_projection`."""
        raise NotImplementedError

    def load_projection(self, file_tensors: Mapping[str, torch.Tensor]) -> list[str]:
        """Take from a checkpoint any projection that is no part of `network`, and return its keys."""
        return []

    def key_layouts(self) -> list[Mapping[str, torch.Tensor]]:
        """Return the tensors that a checkpoint must hold, once for each set of names that they go by."""
        return [self.network.state_dict()]

    def load_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        """Take tensors that are named as in one of `key_layouts`."""
        self.network.load_state_dict(weights, strict=False)


class TwoTowers(Backbone):
    """An image-text model. Its one layer is the image's embedding, as no other can be compared with a text."""

    layer_names = [EMBEDDING]  # noqa: RUF012

    @abstractmethod
    def embed_pixels(self, pixel_values: torch.Tensor) -> torch.Tensor:
        """Return the images' embeddings, (B, D), of any length."""

    @abstractmethod
    def embed_tokens(self, tokens: Sequence[Sequence[int]]) -> torch.Tensor:
        """Return the texts' embeddings, (B, D), of any length."""

    @abstractmethod
    def tokenize(self, texts: Sequence[str]) -> tuple[list[list[int]], int]:
        """Return each text's token ids, and how many texts were cut."""

    @abstractmethod
    def describe_text(self) -> dict[str, Any]:
        """Return the text tower's `padding` and `max_length`."""

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        vectors = functional.normalize(self.embed_pixels(pixel_values).float(), dim=1)
        return {EMBEDDING: LayerOutput(vectors[:, :, None, None], own_feature=lambda: vectors)}


class NoTextTowerError(InputError):
    """The encoder reads images alone."""


def no_text_tower(name: str) -> InputError:
    return NoTextTowerError(
        f"{name} has no text tower, so it cannot compare images with texts. Name a CLIP or SigLIP model of "
        "transformers or open_clip, such as google/siglip-base-patch16-224, or score this one with `cmc-eval probe`."
    )


def are_same_features(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Return whether two tensors differ by no more than rounding."""
    return first.shape == second.shape and bool((first - second).norm() <= 1e-5 * second.norm())
