"""What every probe shares: a frozen encoder that is saved beside the heads, in its own library's format."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from huggingface_hub import snapshot_download
from transformers import BaseImageProcessor, PreTrainedConfig, PreTrainedModel

from cmc_eval.core.model_migrations import EncoderTraits, migrate_frozen_encoder, migrate_probe_config
from cmc_eval.data.facts import DatasetFacts, Intrinsics
from cmc_eval.encoders.families.module_backbone import ModuleBackbone
from cmc_eval.encoders.families.transformers_loading import quiet_transformers
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.image_text import ImageTextEncoder
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError
from cmc_eval.features.reader_choice import reading_as
from cmc_eval.files.pixels import PHOTOS
from cmc_eval.models.image_processors import ProbeImageProcessor

PROBE_FORMAT_VERSION = 1
_ENCODER_FOLDER = "encoder"
_HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only")


class ProbeConfig(PreTrainedConfig):
    """`frozen_encoder` describes the encoder that the heads belong to; it is filled in when the probe is saved.

    Args:
        heads: For each head what it reads, and its own `learning_rate` or None for the Trainer's.
        selected_head: The head whose logits the model returns.
        seed: Draws the heads' first weights.
        gives_probabilities, tag_threshold: As its run's `Method` has them.
        grouping: Whether its run scored `bags`, and the `columns` or the `pattern` that it was told to group by.
    """

    format_version: int = PROBE_FORMAT_VERSION
    frozen_encoder: dict[str, Any] | None = None
    heads: list[dict[str, Any]] | None = None
    selected_head: int = -1
    seed: int = 0
    gives_probabilities: bool = True
    tag_threshold: float = 0.0
    grouping: dict[str, Any] | None = None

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
    saved_camera: Intrinsics | None = None  # of a probe that was loaded: the one that it was trained with

    def _init_weights(self, module: torch.nn.Module) -> None:
        """Do nothing: the heads draw their own weights, from the config's seed."""

    def attach(self, encoder: FrozenEncoder) -> None:
        self.to(encoder.device)
        self.encoder = encoder
        self._keys_to_ignore_on_save = [f"encoder.{key}" for key in encoder.state_dict()]

    @property
    def selected_index(self) -> int:
        """The index, from 0, of the head whose outputs the model returns."""
        return range(len(self.heads))[self.config.selected_head]

    def active_heads(self) -> list[int]:
        """Return the indices of the heads that run: all in training, and else the selected one."""
        if self.training:
            return list(range(len(self.heads)))
        return [self.selected_index]

    def trainer_defaults(self, dataset: object) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """Return the collator for the rows of `dataset` and the `compute_metrics`, for a Trainer that is given none."""
        raise NotImplementedError

    def read_as(self, facts: DatasetFacts) -> None:
        """Take the bands and the value range of the dataset that it will train on, unless it has been given some."""
        if self.encoder.preprocessing.pixels == PHOTOS:
            self.attach(reading_as(self.encoder, facts))

    def with_saved_camera(self, facts: DatasetFacts) -> DatasetFacts:
        """Return a dataset's facts, with the camera that the probe was trained with if they state none."""
        return replace(facts, intrinsics=facts.intrinsics or self.saved_camera)

    def encoder_input(self, pixel_values: torch.Tensor | None, stacks: torch.Tensor | None) -> torch.Tensor:
        """Return what the encoder takes. `stacks` come from our readers: not normalised, and for some views not RGB."""
        if stacks is not None:
            with torch.autocast(stacks.device.type, enabled=False):
                return self.encoder.backbone.to_pixel_values(stacks)
        if pixel_values is None:
            raise InputError(
                "Expected pixel_values: a batch from `preprocess`, or floats normalised as the encoder expects."
            )
        return pixel_values

    def image_processor(self) -> BaseImageProcessor:
        return ProbeImageProcessor(self.encoder.preprocessing.to_dict())

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """Write the heads, the class names, the preprocessing and, unless it is a bare module, the encoder."""
        self.config.frozen_encoder = _describe_encoder(self.encoder)
        weights = kwargs.pop("state_dict", None) or self.state_dict()
        head_weights = {key: value for key, value in weights.items() if not key.startswith("encoder.")}
        with quiet_transformers():
            # First, so that `push_to_hub=True` finds them in the folder.
            if kwargs.get("is_main_process", True):
                self.image_processor().save_pretrained(save_directory)
                if not isinstance(self.encoder.backbone, ModuleBackbone):
                    self.encoder.save_pretrained(Path(save_directory) / _ENCODER_FOLDER)
            super().save_pretrained(save_directory, state_dict=head_weights, **kwargs)

    @classmethod
    def from_pretrained(
        cls, name_or_path: str | os.PathLike[str], *args: Any, encoder: torch.nn.Module | None = None, **kwargs: Any
    ) -> Self:
        """Load a saved probe. One made on `FrozenEncoder.from_module` needs that module again, as `encoder`."""
        with quiet_transformers():
            model, load_report = super().from_pretrained(name_or_path, *args, **kwargs | {"output_loading_info": True})
        if load_report["missing_keys"]:
            raise InputError(f"{name_or_path} lacks the probe's weights, such as {min(load_report['missing_keys'])}.")

        description = migrate_frozen_encoder(model.config.frozen_encoder)
        if encoder is None:
            frozen = _load_saved_encoder(name_or_path, description, kwargs)
        else:
            frozen = _freeze_as_saved(encoder, name_or_path, description)
        config = migrate_probe_config(model.config.to_dict(), _traits_of(frozen))
        frozen.default_poolings = config["frozen_encoder"]["default_poolings"]
        if config["intrinsics"]:
            model.saved_camera = Intrinsics(*config["intrinsics"])
        model.attach(frozen.to(model.device))
        return (model, load_report) if kwargs.get("output_loading_info") else model  # type: ignore[return-value]


def label_maps(labels: int | Sequence[str]) -> dict[str, Any]:
    """Return a config's `id2label` and `label2id`, from the class names or their number."""
    names = range(labels) if isinstance(labels, int) else labels
    id2label = {index: str(name) for index, name in enumerate(names)}
    label2id = {name: index for index, name in id2label.items()}
    return {"id2label": id2label, "label2id": label2id}


def _describe_encoder(encoder: FrozenEncoder) -> dict[str, Any]:
    """Return the `frozen_encoder` entry of a probe's config."""
    backbone = encoder.backbone
    return {
        "origin": encoder.origin,
        "weights_fingerprint": encoder.weights_fingerprint(),
        "preprocessing": encoder.preprocessing.to_dict(),
        "default_poolings": encoder.default_poolings,
        "has_text_tower": isinstance(encoder, ImageTextEncoder),
        "module": backbone.options() if isinstance(backbone, ModuleBackbone) else None,
    }


def _traits_of(encoder: FrozenEncoder) -> EncoderTraits:
    return EncoderTraits(
        library=encoder.backbone.library,
        layers=encoder.layer_names,
        class_token_layers=encoder.class_token_layers,
        pools_by_attention=encoder.backbone.pools_by_attention,
        views=encoder.views,
        states_camera=bool(encoder.backbone.intrinsics),
    )


def _load_saved_encoder(
    probe_name: str | os.PathLike[str], description: dict[str, Any], options: Mapping[str, Any]
) -> FrozenEncoder:
    """Return the encoder that lies beside the probe. `options` are those of the probe's `from_pretrained`."""
    if description["module"]:
        raise InputError(
            f"{probe_name} was trained on your own module, whose code it cannot hold. "
            "Pass the module: from_pretrained(folder, encoder=module)."
        )
    folder = Path(probe_name)
    if not folder.is_dir():
        hub_options = {key: options[key] for key in _HUB_OPTIONS if key in options}
        folder = Path(snapshot_download(str(probe_name), **hub_options))
    encoder_class = ImageTextEncoder if description["has_text_tower"] else FrozenEncoder
    encoder = encoder_class.from_pretrained(folder / options.get("subfolder", "") / _ENCODER_FOLDER)
    encoder.origin = description["origin"]
    return encoder


def _freeze_as_saved(
    module: torch.nn.Module, probe_name: str | os.PathLike[str], description: dict[str, Any]
) -> FrozenEncoder:
    """Return the caller's module as the encoder that the probe describes, and raise if it is another."""
    preprocessing = Preprocessing.from_dict(description["preprocessing"])
    if isinstance(module, FrozenEncoder):
        encoder = module
    elif description["module"]:
        encoder = FrozenEncoder.from_module(
            module,
            image_size=preprocessing.crop[0],
            mean=preprocessing.mean,
            std=preprocessing.std,
            channels=preprocessing.channels,
            **description["module"],
        )
    else:
        raise InputError(f"{probe_name} holds its own encoder. Leave out encoder=, or pass a FrozenEncoder.")
    has_same_weights = encoder.weights_fingerprint() == description["weights_fingerprint"]
    has_same_mean = encoder.preprocessing.mean == preprocessing.mean
    has_same_std = encoder.preprocessing.std == preprocessing.std
    if not (has_same_weights and has_same_mean and has_same_std):
        raise InputError(
            f"The encoder's weights or normalisation are not those that {probe_name} was trained on. "
            "Load the same checkpoint into it."
        )
    return encoder.with_preprocessing(preprocessing)
