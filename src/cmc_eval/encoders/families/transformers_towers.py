"""CLIP, SigLIP and their kin in transformers, with both towers."""

import inspect
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

from cmc_eval.encoders.backbone import TwoTowers, no_text_tower
from cmc_eval.encoders.families.transformers_backbones import TransformersBackbone
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.encoders.spec import EncoderSpec
from cmc_eval.errors import InputError, first_line


class TransformersTowers(TwoTowers, TransformersBackbone):
    def __init__(self, network: Any, preprocessing: Preprocessing, spec: EncoderSpec) -> None:
        if not (hasattr(network, "get_text_features") and hasattr(network, "get_image_features")):
            raise no_text_tower(spec.name)
        super().__init__(network, preprocessing)
        text_config = network.config.text_config
        self.tokenizer = _load_tokenizer(spec.name, spec.revision, text_config.vocab_size)
        self.is_siglip = text_config.model_type.startswith("siglip")
        # SigLIP was trained with no attention mask and reads its last position, so the padding is part of a text.
        self.masks_padding = not self.is_siglip and "attention_mask" in self.tokenizer.model_input_names
        self.max_length = text_config.max_position_embeddings
        if self.masks_padding:
            self.max_length = min(self.max_length, self.tokenizer.model_max_length)

    def embed_pixels(self, pixel_values: torch.Tensor) -> torch.Tensor:
        options = {}
        if "interpolate_pos_encoding" in inspect.signature(self.network.get_image_features).parameters:
            options["interpolate_pos_encoding"] = True
        return self._vectors(self.network.get_image_features(pixel_values=pixel_values, **options))

    def describe_text(self) -> dict[str, Any]:
        return {"padding": "masked" if self.masks_padding else "max_length", "max_length": self.max_length}

    def architecture(self) -> dict[str, Any]:
        return super().architecture() | {"padding": self.tokenizer.pad_token_id}

    def tokenize(self, texts: Sequence[str]) -> tuple[list[list[int]], int]:
        if self.is_siglip:  # trained on lower case, which the Gemma tokenizer saved with SigLIP 2 need not apply
            texts = [text.lower() for text in texts]
        encode = partial(self.tokenizer, truncation=True, padding=False)
        # With room for one more token, the texts that are too long show themselves.
        tokens = list(encode(list(texts), max_length=self.max_length + 1)["input_ids"])
        too_long = [row for row, ids in enumerate(tokens) if len(ids) > self.max_length]
        for row in too_long:
            tokens[row] = encode(texts[row], max_length=self.max_length)["input_ids"]
        return tokens, len(too_long)

    def embed_tokens(self, tokens: Sequence[Sequence[int]]) -> torch.Tensor:
        lengths = [len(ids) for ids in tokens]
        padded_length = max(lengths) if self.masks_padding else self.max_length
        padded_tokens = []
        for ids in tokens:
            padding = [self.tokenizer.pad_token_id] * (padded_length - len(ids))
            padded_tokens.append([*ids, *padding])
        inputs = {"input_ids": torch.tensor(padded_tokens)}
        if self.masks_padding:
            inputs["attention_mask"] = (torch.arange(padded_length) < torch.tensor(lengths)[:, None]).long()
        on_device = {name: values.to(self.pixel_mean.device) for name, values in inputs.items()}
        return self._vectors(self.network.get_text_features(**on_device))

    def save(self, folder: Path) -> None:
        super().save(folder)
        self.tokenizer.save_pretrained(folder)

    def _vectors(self, output: Any) -> torch.Tensor:
        vectors = output if torch.is_tensor(output) else output.pooler_output
        if vectors is None or vectors.ndim != 2:
            raise InputError(f"{type(self.network).__name__} gives no single embedding per item. Use CLIP or SigLIP.")
        return vectors


def _load_tokenizer(name: str, revision: str | None, vocabulary_size: int) -> Any:
    fix = "Save the model's own beside it: tokenizer.save_pretrained(folder)."
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    except ImportError as error:
        raise InputError(f"The tokenizer of {name} needs a package: {first_line(error).partition('. ')[0]}.") from error
    except Exception as error:  # each tokenizer library has its own errors for missing and damaged files
        raise InputError(f"{name} has no readable tokenizer ({first_line(error)}). {fix}") from error
    # Where the files are missing, transformers builds a tokenizer that knows special tokens alone.
    if not vocabulary_size / 2 < len(tokenizer) <= vocabulary_size or tokenizer.pad_token_id is None:
        raise InputError(
            f"The tokenizer of {name} does not fit its text tower, which needs {vocabulary_size} tokens and one for "
            f"padding; it has {len(tokenizer)}. {fix}"
        )
    return tokenizer
