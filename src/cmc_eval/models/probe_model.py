"""What every probe shares: a frozen encoder that is saved beside the heads, in its own library's format."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from huggingface_hub import snapshot_download
from transformers import PreTrainedConfig, PreTrainedModel

from cmc_eval.encoders.families.module_backbone import ModuleBackbone
from cmc_eval.encoders.families.transformers_loading import quiet_transformers
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.image_text import ImageTextEncoder
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError
from cmc_eval.models.image_processor import ProbeImageProcessor

PROBE_FORMAT_VERSION = 1
_ENCODER_FOLDER = "encoder"
_HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only")


class ProbeConfig(PreTrainedConfig):
    """`frozen_encoder` describes the encoder that the heads belong to; it is filled in when the probe is saved.

    Args:
        heads: For each head what it reads, and its own `learning_rate` or None for the Trainer's.
        selected_head: The head whose logits the model returns.
        seed: Draws the heads' first weights.
    """

    format_version: int = PROBE_FORMAT_VERSION
    frozen_encoder: dict[str, Any] | None = None
    heads: list[dict[str, Any]] | None = None
    selected_head: int = -1
    seed: int = 0

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > PROBE_FORMAT_VERSION:
            raise InputError(
                f"This probe has format version {self.format_version}, and this cmc-eval reads up to "
                f"{PROBE_FORMAT_VERSION}. Upgrade cmc-eval."
            )
        if self.heads and not -len(self.heads) <= self.selected_head < len(self.heads):
            raise InputError(f"selected_head: expected one of {len(self.heads)} heads, got {self.selected_head}.")
        super().__post_init__(**kwargs)


class ProbeModel(PreTrainedModel):
    """Subclasses build their heads, call `post_init`, and only then `attach` the encoder."""

    main_input_name = "pixel_values"
    encoder: FrozenEncoder
    heads: Any

    def _init_weights(self, module: torch.nn.Module) -> None:
        """The heads draw their own weights, from the config's seed."""

    def attach(self, encoder: FrozenEncoder) -> None:
        self.to(encoder.device)
        self.encoder = encoder
        self._keys_to_ignore_on_save = [f"encoder.{key}" for key in encoder.state_dict()]

    def parameter_groups(self) -> list[tuple[torch.nn.Module, float | None]]:
        """Each head with its own learning rate, if it has one."""
        return [(head, spec["learning_rate"]) for head, spec in zip(self.heads, self.config.heads, strict=True)]

    def active_heads(self) -> tuple[list[int], int]:
        """Those that run, which in training is all, and the one whose logits are returned."""
        selected = range(len(self.heads))[self.config.selected_head]
        return list(range(len(self.heads))) if self.training else [selected], selected

    def trainer_defaults(self, dataset: object) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """The collator for the rows of `dataset`, and the `compute_metrics`, where the Trainer is given none."""
        raise NotImplementedError

    def encoder_input(self, pixel_values: torch.Tensor | None, stacks: torch.Tensor | None) -> torch.Tensor:
        """`stacks` are what our readers give: not yet normalised, and for some views not RGB."""
        if stacks is not None:
            with torch.autocast(stacks.device.type, enabled=False):
                return self.encoder.backbone.to_pixel_values(stacks)
        if pixel_values is None:
            raise InputError("Expected pixel_values: a uint8 RGB batch, or floats normalised as the encoder expects.")
        return pixel_values

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """Write the heads, the class names, the preprocessing and, unless it is a bare module, the encoder."""
        encoder, backbone = self.encoder, self.encoder.backbone
        is_module = isinstance(backbone, ModuleBackbone)
        self.config.frozen_encoder = {
            "origin": encoder.origin,
            "weights_fingerprint": encoder.weights_fingerprint(),
            "preprocessing": encoder.preprocessing.to_dict(),
            "default_poolings": encoder.default_poolings,
            "has_text_tower": isinstance(encoder, ImageTextEncoder),
            "module": backbone.options() if isinstance(backbone, ModuleBackbone) else None,
        }
        weights = kwargs.pop("state_dict", None) or self.state_dict()
        heads = {key: value for key, value in weights.items() if not key.startswith("encoder.")}
        with quiet_transformers():
            # First, so that `push_to_hub=True` finds them in the folder.
            if kwargs.get("is_main_process", True):
                self.image_processor().save_pretrained(save_directory)
                if not is_module:
                    encoder.save_pretrained(Path(save_directory) / _ENCODER_FOLDER)
            super().save_pretrained(save_directory, state_dict=heads, **kwargs)

    def image_processor(self) -> ProbeImageProcessor:
        return ProbeImageProcessor(self.encoder.preprocessing.to_dict())

    @classmethod
    def from_pretrained(
        cls, name_or_path: str | os.PathLike[str], *args: Any, encoder: torch.nn.Module | None = None, **kwargs: Any
    ) -> Self:
        """Load a saved probe. One made on `FrozenEncoder.from_module` needs that module again, as `encoder`."""
        with quiet_transformers():
            model, report = super().from_pretrained(name_or_path, *args, **{**kwargs, "output_loading_info": True})
        if report["missing_keys"]:
            raise InputError(f"{name_or_path} lacks the probe's weights, such as {min(report['missing_keys'])}.")
        saved = model.config.frozen_encoder
        if encoder is None and saved["module"]:
            raise InputError(
                f"{name_or_path} was trained on your own module, whose code it cannot hold. "
                "Pass the module: from_pretrained(folder, encoder=module)."
            )
        if encoder is None:
            folder, hub = Path(name_or_path), {key: kwargs[key] for key in _HUB_OPTIONS if key in kwargs}
            folder = folder if folder.is_dir() else Path(snapshot_download(str(name_or_path), **hub))
            kind = ImageTextEncoder if saved.get("has_text_tower") else FrozenEncoder
            frozen = kind.from_pretrained(folder / kwargs.get("subfolder", "") / _ENCODER_FOLDER)
            frozen.origin = saved["origin"]
        else:
            frozen = _refrozen(encoder, saved, name_or_path)
        if "default_poolings" in saved:
            frozen.default_poolings = saved["default_poolings"]
        else:
            frozen.pool_as_in_format_1()
        model.attach(frozen.to(model.device))
        return (model, report) if kwargs.get("output_loading_info") else model  # type: ignore[return-value]


def label_maps(labels: int | Sequence[str]) -> dict[str, Any]:
    """A config's class names, from the names or their number."""
    names = dict(enumerate(map(str, range(labels) if isinstance(labels, int) else labels)))
    return {"id2label": names, "label2id": {name: index for index, name in names.items()}}


def _refrozen(encoder: torch.nn.Module, saved: dict[str, Any], source: object) -> FrozenEncoder:
    preprocessing = Preprocessing.from_dict(saved["preprocessing"])
    if isinstance(encoder, FrozenEncoder):
        frozen = encoder
    elif saved["module"]:
        colours: dict[str, Any] = {"mean": preprocessing.mean, "std": preprocessing.std}
        frozen = FrozenEncoder.from_module(encoder, image_size=preprocessing.crop[0], **colours, **saved["module"])
    else:
        raise InputError(f"{source} holds its own encoder. Leave out encoder=, or pass a FrozenEncoder.")
    same_colours = (frozen.preprocessing.mean, frozen.preprocessing.std) == (preprocessing.mean, preprocessing.std)
    if frozen.weights_fingerprint() != saved["weights_fingerprint"] or not same_colours:
        raise InputError(
            f"The encoder's weights or normalisation are not those that {source} was trained on. "
            "Load the same checkpoint into it."
        )
    return frozen.with_preprocessing(preprocessing)
