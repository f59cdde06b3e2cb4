"""CLIP, SigLIP and their kin: images and texts as unit vectors in one space."""

import inspect
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from transformers import AutoTokenizer

from cmc_eval.encoders.backbone import Backbone, LayerOutput
from cmc_eval.encoders.families.transformers_backbones import TransformersBackbone
from cmc_eval.encoders.families.transformers_loading import quiet_transformers
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.encoders.sources import load_backbone
from cmc_eval.errors import InputError, first_line

EMBEDDING = "embedding"
_ITEMS_AT_ONCE = 16


class ImageTextBackbone(TransformersBackbone):
    """Both towers. Its one layer is the image's embedding, as no other can be compared with a text."""

    tokenizer: Any

    def __init__(self, name: str, network: Any, preprocessing: Preprocessing) -> None:
        if not (hasattr(network, "get_text_features") and hasattr(network, "get_image_features")):
            raise no_text_tower(name)
        super().__init__(network, preprocessing)
        self.layer_names = [EMBEDDING]

    def run(self, pixel_values: torch.Tensor, layers: Sequence[str]) -> dict[str, LayerOutput]:
        options = {}
        if "interpolate_pos_encoding" in inspect.signature(self.network.get_image_features).parameters:
            options["interpolate_pos_encoding"] = True
        vectors = self.unit_vectors(self.network.get_image_features(pixel_values=pixel_values, **options))
        return {EMBEDDING: LayerOutput(vectors[:, :, None, None])}

    def unit_vectors(self, output: Any) -> torch.Tensor:
        vectors = output if torch.is_tensor(output) else output.pooler_output
        if vectors is None or vectors.ndim != 2:
            raise InputError(f"{type(self.network).__name__} gives no single embedding per item. Use CLIP or SigLIP.")
        return functional.normalize(vectors.float(), dim=1)

    def save(self, folder: Path) -> None:
        super().save(folder)
        self.tokenizer.save_pretrained(folder)


class ImageTextEncoder(FrozenEncoder):
    """A `FrozenEncoder` that keeps its text tower. Build one with `from_pretrained`."""

    backbone: ImageTextBackbone

    @staticmethod
    def _load_backbone(name: str, **options: Any) -> tuple[Backbone, str | None]:
        backbone, commit = load_backbone(name, adapter=partial(ImageTextBackbone, name), **options)
        if not isinstance(backbone, ImageTextBackbone):
            raise no_text_tower(name)
        backbone.tokenizer = _load_tokenizer(name, commit, backbone.network.config.text_config.vocab_size)
        return backbone, commit

    @property
    def pads_to_max_length(self) -> bool:
        """SigLIP was trained with no attention mask and reads its last position, so the padding is part of a text."""
        return self._is_siglip or "attention_mask" not in self.backbone.tokenizer.model_input_names

    @property
    def _is_siglip(self) -> bool:
        return self.backbone.network.config.text_config.model_type.startswith("siglip")

    @property
    def max_length(self) -> int:
        positions = self.backbone.network.config.text_config.max_position_embeddings
        return positions if self.pads_to_max_length else min(positions, self.backbone.tokenizer.model_max_length)

    @property
    def logit_scale(self) -> float:
        """What the model multiplies cosines by before a softmax."""
        log_scale = getattr(self.backbone.network, "logit_scale", None)
        return 1.0 if log_scale is None else float(log_scale.exp())

    def describe_text(self) -> dict[str, Any]:
        return {"padding": "max_length" if self.pads_to_max_length else "masked", "max_length": self.max_length}

    def tokenize(self, texts: Sequence[str]) -> tuple[list[list[int]], int]:
        """Each text's token ids, unpadded, and the number of texts that were cut to `max_length`."""
        if isinstance(texts, str) or not len(texts) or not all(isinstance(text, str) for text in texts):
            raise InputError(f"texts: expected a list of at least one string, got {texts!r:.60}.")
        if self._is_siglip:  # trained on lower case, which the Gemma tokenizer saved with SigLIP 2 need not apply
            texts = [text.lower() for text in texts]
        cut = partial(self.backbone.tokenizer, truncation=True, padding=False)
        tokens = list(cut(list(texts), max_length=self.max_length + 1)["input_ids"])
        too_long = [row for row, ids in enumerate(tokens) if len(ids) > self.max_length]
        for row in too_long:
            tokens[row] = cut(texts[row], max_length=self.max_length)["input_ids"]
        return tokens, len(too_long)

    @torch.no_grad()
    def embed_tokens(self, tokens: Sequence[Sequence[int]]) -> torch.Tensor:
        """One pass of the text tower over what `tokenize` gave: float32 (N, D), on the encoder's device."""
        length = self.max_length if self.pads_to_max_length else max(map(len, tokens))
        padding = [self.backbone.tokenizer.pad_token_id]
        inputs = {"input_ids": torch.tensor([[*ids, *padding * (length - len(ids))] for ids in tokens])}
        if not self.pads_to_max_length:
            inputs["attention_mask"] = (torch.arange(length) < torch.tensor([[len(ids)] for ids in tokens])).long()
        on_device = {name: values.to(self.device) for name, values in inputs.items()}
        return self.backbone.unit_vectors(self.backbone.network.get_text_features(**on_device))

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors, float32 (N, D). Texts longer than `max_length` tokens are cut; `tokenize` counts them."""
        return torch.cat([self.embed_tokens(part) for part in _parts(self.tokenize(texts)[0])]).cpu().numpy()

    def embed_images(self, images: Sequence[Any]) -> np.ndarray:
        """Unit vectors, float32 (N, D), of a list of PIL images, arrays, paths or files' bytes."""
        if not isinstance(images, list | tuple) or not images:
            raise InputError(f"images: expected a list of at least one image, got {images!r:.60}.")
        return torch.cat([self(self.preprocess(part))[EMBEDDING] for part in _parts(images)]).cpu().numpy()


def no_text_tower(name: str) -> InputError:
    return InputError(
        f"{name} has no text tower, so it cannot compare images with texts. Name a CLIP or SigLIP model in "
        "transformers' format, such as google/siglip-base-patch16-224, or score this one with `cmc-eval probe`."
    )


def _parts(items: Sequence[Any]) -> list[Sequence[Any]]:
    return [items[start : start + _ITEMS_AT_ONCE] for start in range(0, len(items), _ITEMS_AT_ONCE)]


@quiet_transformers()
def _load_tokenizer(name: str, revision: str | None, vocabulary: int) -> Any:
    fix = "Save the model's own beside it: tokenizer.save_pretrained(folder)."
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    except ImportError as error:
        raise InputError(f"The tokenizer of {name} needs a package: {first_line(error).partition('. ')[0]}.") from error
    except Exception as error:  # each tokenizer library has its own errors for missing and damaged files
        raise InputError(f"{name} has no readable tokenizer ({first_line(error)}). {fix}") from error
    # Where the files are missing, transformers builds a tokenizer that knows special tokens alone.
    if not vocabulary / 2 < len(tokenizer) <= vocabulary or tokenizer.pad_token_id is None:
        raise InputError(
            f"The tokenizer of {name} does not fit its text tower, which needs {vocabulary} tokens and one for "
            f"padding; it has {len(tokenizer)}. {fix}"
        )
    return tokenizer
