"""From an encoder's name (a Hub id, a timm or open_clip name, or a folder) to its adapter."""

import difflib
import json
import pkgutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.constants import CONFIG_NAME, SAFETENSORS_SINGLE_FILE
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

from cmc_eval.encoders.backbone import Backbone
from cmc_eval.encoders.families.peft_adapter import ADAPTER_CONFIG, merge_adapter
from cmc_eval.encoders.spec import OPEN_CLIP, OPEN_CLIP_CONFIG, EncoderSpec, format_model_args
from cmc_eval.errors import InputError, explained, first_line

OFFLINE_ENCODER = "random:timm/resnet18.a1_in1k"
_CONFIG_FILES = (CONFIG_NAME, OPEN_CLIP_CONFIG, ADAPTER_CONFIG)


class NoNetworkError(InputError):
    """The encoder is not cached, and the Hub cannot be reached."""


@dataclass(frozen=True)
class EncoderFamily:
    """A loader, and the signs by which the config of a folder or a Hub repository is known to be for it."""

    loader: str  # "module:function", which is imported when it is needed and called with the spec and the config
    config_file: str = CONFIG_NAME
    model_type: str | None = None
    config_key: str | None = None  # one that only this family's configs have
    takes_other_views: bool = False  # than RGB

    def recognises(self, config_file: str, config: dict[str, Any]) -> bool:
        if config_file != self.config_file:
            return False
        if self.model_type is not None and config.get("model_type") != self.model_type:
            return False
        return self.config_key is None or self.config_key in config


# The first family that recognises a config loads it.
FAMILIES = (
    EncoderFamily("cmc_eval.cmc.encoder.loading:load_cmc", model_type="cmc", takes_other_views=True),
    EncoderFamily("cmc_eval.encoders.families.open_clip_backbone:load_open_clip", config_file=OPEN_CLIP_CONFIG),
    EncoderFamily("cmc_eval.encoders.families.timm_loading:load_timm", config_key="pretrained_cfg"),
    EncoderFamily("cmc_eval.encoders.families.transformers_loading:load_transformers"),
)


def load_backbone(spec: EncoderSpec) -> Backbone:
    failure = f"Cannot load the encoder {spec.name}"
    if spec.model_args:
        failure += f" with --model-args {format_model_args(spec.model_args)}"
    with explained(failure):
        if spec.name.startswith(OPEN_CLIP):
            from cmc_eval.encoders.families.open_clip_backbone import load_open_clip_by_name

            _require_rgb(spec)
            return load_open_clip_by_name(spec)
        if Path(spec.name).is_dir():
            return _load_from_config(_local_config(Path(spec.name)), replace(spec, revision=None))
        if spec.revision is None and _is_timm_name(spec.name.removeprefix("timm/")):
            _require_rgb(spec)
            return _load_known_to_timm(spec)
        config_path = _download_config(spec.name, spec.revision)
        commit = config_path.parent.name
        return _load_from_config(config_path, replace(spec, revision=commit))


def _load_from_config(config_path: Path, spec: EncoderSpec) -> Backbone:
    with explained(f"Cannot read {config_path}", "An encoder folder is what `save_pretrained` writes."):
        config = dict(json.loads(config_path.read_bytes()))
    if config_path.name == ADAPTER_CONFIG:
        backbone = _load_base_with_adapter(config_path, config, spec)
    else:
        families = [family for family in FAMILIES if family.recognises(config_path.name, config)]
        family = families[0]
        if not family.takes_other_views:
            _require_rgb(spec)
        load = pkgutil.resolve_name(family.loader)
        backbone = load(spec, config)
    backbone.revision = spec.revision
    return backbone


def _load_base_with_adapter(config_path: Path, config: dict[str, Any], spec: EncoderSpec) -> Backbone:
    _require_rgb(spec)
    base_name = config.get("base_model_name_or_path")
    if not base_name:
        raise InputError(f"{config_path} names no base model. Give that as --encoder, and this folder as --weights.")
    backbone = load_backbone(replace(spec, name=base_name, revision=config.get("revision")))
    if spec.pretrained:
        merge_adapter(backbone, spec.name, spec)
    return backbone


def _load_known_to_timm(spec: EncoderSpec) -> Backbone:
    """Load an architecture that timm knows itself, so that random weights need no network."""
    from cmc_eval.encoders.families.timm_loading import load_timm_by_name

    try:
        backbone = load_timm_by_name(spec)
    except OSError as error:
        raise _unavailable(spec.name, error) from error
    repo_id = backbone.network.pretrained_cfg.get("hf_hub_id")
    if spec.pretrained and repo_id:
        cached_weights = try_to_load_from_cache(repo_id, SAFETENSORS_SINGLE_FILE)
        if isinstance(cached_weights, str):
            backbone.revision = Path(cached_weights).parent.name
    return backbone


def _require_rgb(spec: EncoderSpec) -> None:
    if spec.views is not None and [view.upper() for view in spec.views] != ["RGB"]:
        raise InputError(
            f"{spec.name} was trained on RGB, not on {', '.join(spec.views)}. Views belong to the weights: "
            f"pre-train for them with `cmc-eval pretrain --views {','.join(spec.views)}`."
        )


def _is_timm_name(name: str) -> bool:
    """Return whether timm knows the architecture and, if the name has one, the tag of its weights."""
    if "/" in name:
        return False
    import timm  # it takes seconds, and other encoders do without it

    if not timm.is_model(name):
        return False
    architecture, dot, _tag = name.partition(".")
    return not dot or name in timm.list_pretrained(f"{architecture}.*")


def _local_config(folder: Path) -> Path:
    """Return the path of the folder's config; if it has none, the usual one, which then fails to open."""
    for file_name in _CONFIG_FILES:
        if (folder / file_name).is_file():
            return folder / file_name
    return folder / CONFIG_NAME


def _download_config(name: str, revision: str | None) -> Path:
    if Path(name).is_file():
        raise InputError(
            f"The encoder {name} is a file. Name its architecture with --encoder and give it as --weights."
        )
    errors: list[Exception] = []
    for file_name in _CONFIG_FILES:
        try:
            return Path(hf_hub_download(name, file_name, revision=revision))
        except HFValidationError as error:
            raise InputError(f"The encoder folder {name} does not exist, and that is no Hub id.") from error
        except (OSError, HfHubHTTPError) as error:
            errors.append(error)
    raise _unavailable(name, errors[0]) from errors[0]


def _unavailable(name: str, error: Exception) -> InputError:
    """Return the error that tells the user why the Hub did not give the encoder."""
    hub_answered = isinstance(error, HfHubHTTPError) or isinstance(error.__cause__, HfHubHTTPError)
    if hub_answered:
        return _unknown_encoder(name)
    if isinstance(error, LocalEntryNotFoundError | ConnectionError):
        return NoNetworkError(
            f"The encoder {name} is not cached and there is no network to fetch it from the Hub. "
            f"Connect, give a local folder, or use --encoder {OFFLINE_ENCODER}, which needs no download."
        )
    return InputError(f"Cannot load the encoder {name}: {first_line(error)}")


def _unknown_encoder(name: str) -> InputError:
    import timm

    nearest = difflib.get_close_matches(name.removeprefix("timm/"), timm.list_pretrained(), n=1, cutoff=0.8)
    hint = ""
    if nearest and f"timm/{nearest[0]}" != name:
        hint = f" Did you mean timm/{nearest[0]}?"
    return InputError(
        f"Unknown encoder {name!r}: it is no folder, and the Hub serves no such model.{hint} "
        "For a private or gated model, run `hf auth login`."
    )
