"""CLIP, SigLIP and their kin: images and texts as unit vectors in one space."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from cmc_eval.encoders.backbone import EMBEDDING, Backbone, TwoTowers, no_text_tower
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError

_BATCH_SIZE = 16


class ImageTextEncoder(FrozenEncoder):
    """A `FrozenEncoder` that keeps its text tower. Build one with `from_pretrained`."""

    _with_text = True
    backbone: TwoTowers

    def __init__(self, backbone: Backbone, origin: dict[str, Any], image_size: int | None = None) -> None:
        if not isinstance(backbone, TwoTowers):
            raise no_text_tower(origin["id"])
        super().__init__(backbone, origin, image_size)

    @property
    def max_length(self) -> int:
        return self.describe_text()["max_length"]

    @property
    def logit_scale(self) -> float:
        """The factor that the model multiplies cosines by before a softmax."""
        log_scale = getattr(self.backbone.network, "logit_scale", None)
        return 1.0 if log_scale is None else float(log_scale.exp())

    def describe_text(self) -> dict[str, Any]:
        """Return the text tower's `padding` and `max_length`."""
        return self.backbone.describe_text()

    def tokenize(self, texts: Sequence[str]) -> tuple[list[list[int]], int]:
        """Return each text's token ids, and the number of texts that were cut to `max_length`."""
        if isinstance(texts, str) or not len(texts) or not all(isinstance(text, str) for text in texts):
            raise InputError(f"texts: expected a list of at least one string, got {texts!r:.60}.")
        return self.backbone.tokenize(texts)

    @torch.no_grad()
    def embed_tokens(self, tokens: Sequence[Sequence[int]]) -> torch.Tensor:
        """Return unit vectors, float32 (N, D) on the encoder's device, from one pass over what `tokenize` gave."""
        return functional.normalize(self.backbone.embed_tokens(tokens).float(), dim=1)

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return unit vectors, float32 (N, D). Texts over `max_length` tokens are cut; `tokenize` counts them."""
        tokens, _ = self.tokenize(texts)
        vectors = [self.embed_tokens(batch) for batch in _in_batches(tokens)]
        return torch.cat(vectors).cpu().numpy()

    def embed_images(self, images: Sequence[Any]) -> np.ndarray:
        """Return unit vectors, float32 (N, D), for a list of PIL images, arrays, paths or files' bytes."""
        if not isinstance(images, list | tuple) or not images:
            raise InputError(f"images: expected a list of at least one image, got {images!r:.60}.")
        vectors = [self(self.preprocess(batch))[EMBEDDING] for batch in _in_batches(images)]
        return torch.cat(vectors).cpu().numpy()


def _in_batches(items: Sequence[Any]) -> list[Sequence[Any]]:
    return [items[start : start + _BATCH_SIZE] for start in range(0, len(items), _BATCH_SIZE)]
