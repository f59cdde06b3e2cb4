"""From an encoder's name (a Hub id, a timm or open_clip name, or a folder) to its adapter."""

import difflib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

from cmc_eval.encoders.backbone import Backbone
from cmc_eval.encoders.families.open_clip_backbone import OPEN_CLIP, OPEN_CLIP_CONFIG, load_open_clip
from cmc_eval.encoders.families.peft_adapter import ADAPTER_CONFIG, merge_adapter
from cmc_eval.encoders.families.timm_backbone import load_timm
from cmc_eval.encoders.request import Request, spelt
from cmc_eval.errors import InputError, explained, first_line

OFFLINE_ENCODER = "random:timm/resnet18.a1_in1k"
_CONFIGS = ("config.json", OPEN_CLIP_CONFIG, ADAPTER_CONFIG)


class NoNetworkError(InputError):
    """The encoder is not cached, and the Hub cannot be reached."""


def load_backbone(request: Request) -> Backbone:
    name, timm_name = request.name, request.name.removeprefix("timm/")
    is_folder = Path(name).is_dir()
    settings = f" with --model-args {spelt(request.model_args)}" * bool(request.model_args)
    with explained(f"Cannot load the encoder {name}{settings}"):
        if name.startswith(OPEN_CLIP):
            return load_open_clip(_of_rgb(request), None)
        if not is_folder and request.revision is None and "/" not in timm_name and _is_timm_name(timm_name):
            return _load_timm_by_name(timm_name, _of_rgb(request))
        file = _local_config(Path(name)) if is_folder else _download_config(name, request.revision)
        with explained(f"Cannot read {file}", "An encoder folder is what `save_pretrained` writes."):
            config = dict(json.loads(file.read_bytes()))
        commit = None if is_folder else file.parent.name
        backbone = _load_described(replace(request, revision=commit), file, config)
    backbone.revision = commit
    return backbone


def _load_described(request: Request, file: Path, config: dict[str, Any]) -> Backbone:
    if config.get("model_type") == "cmc":
        return _load_cmc(request)
    request = _of_rgb(request)
    if file.name == OPEN_CLIP_CONFIG:
        return load_open_clip(request, config)
    if file.name == ADAPTER_CONFIG:
        if not (base := config.get("base_model_name_or_path")):
            raise InputError(f"{file} names no base model. Give that as --encoder, and this folder as --weights.")
        backbone = load_backbone(replace(request, name=base, revision=config.get("revision")))
        if request.pretrained:
            merge_adapter(backbone, request.name, request)
        return backbone
    if "pretrained_cfg" in config:
        source = f"hf-hub:{request.name}@{request.revision}" if request.revision else f"local-dir:{request.name}"
        return load_timm(source, request, config)
    from cmc_eval.encoders.families.transformers_loading import load_transformers

    return load_transformers(request)


def _load_timm_by_name(name: str, request: Request) -> Backbone:
    """timm knows these architectures itself, so random weights need no network."""
    try:
        backbone = load_timm(name, request, {"architecture": name})
    except OSError as error:
        raise _unavailable(request.name, error) from error
    if request.pretrained and (repo_id := backbone.network.pretrained_cfg.get("hf_hub_id")):
        found = try_to_load_from_cache(repo_id, "model.safetensors")
        backbone.revision = Path(found).parent.name if isinstance(found, str) else None
    return backbone


def _load_cmc(request: Request) -> Backbone:
    from cmc_eval.cmc.encoder.backbone import CMCBackbone
    from cmc_eval.cmc.encoder.config import CMCConfig
    from cmc_eval.cmc.encoder.model import CMCModel
    from cmc_eval.encoders.families.transformers_loading import load_whole_model

    if request.model_args or request.colours:
        raise InputError(f"--model-args, --mean and --std do not apply to {request.name}, whose config holds its own.")
    config = CMCConfig.from_pretrained(request.name, revision=request.revision)
    model, ignored = load_whole_model(CMCModel, request, config) if request.pretrained else (CMCModel(config), [])
    backbone = CMCBackbone(model.float(), request.views)
    backbone.preprocessing, backbone.ignored_weights = (
        backbone.preprocessing.with_image_size(request.image_size),
        ignored,
    )
    return backbone


def _of_rgb(request: Request) -> Request:
    if (views := request.views) is not None and [view.upper() for view in views] != ["RGB"]:
        raise InputError(
            f"{request.name} was trained on RGB, not on {', '.join(views)}. Views belong to the weights: "
            f"pre-train for them with `cmc-eval pretrain --views {','.join(views)}`."
        )
    return request


def _is_timm_name(name: str) -> bool:
    return timm.is_model(name) and ("." not in name or name in timm.list_pretrained(name.partition(".")[0] + ".*"))


def _local_config(folder: Path) -> Path:
    return next((folder / name for name in _CONFIGS if (folder / name).is_file()), folder / _CONFIGS[0])


def _download_config(name: str, revision: str | None) -> Path:
    if Path(name).is_file():
        raise InputError(
            f"The encoder {name} is a file. Name its architecture with --encoder and give it as --weights."
        )
    errors: list[Exception] = []
    for file in _CONFIGS:
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except HFValidationError as error:
            raise InputError(f"The encoder folder {name} does not exist, and that is no Hub id.") from error
        except (OSError, HfHubHTTPError) as error:
            errors.append(error)
    raise _unavailable(name, errors[0]) from errors[0]


def _unavailable(name: str, error: Exception) -> InputError:
    hub_answered = isinstance(error, HfHubHTTPError) or isinstance(error.__cause__, HfHubHTTPError)
    if isinstance(error, LocalEntryNotFoundError | ConnectionError) and not hub_answered:
        return NoNetworkError(
            f"The encoder {name} is not cached and there is no network to fetch it from the Hub. "
            f"Connect, give a local folder, or use --encoder {OFFLINE_ENCODER}, which needs no download."
        )
    if not hub_answered:
        return InputError(f"Cannot load the encoder {name}: {first_line(error)}")
    nearest = difflib.get_close_matches(name.removeprefix("timm/"), timm.list_pretrained(), n=1, cutoff=0.8)
    hint = f" Did you mean timm/{nearest[0]}?" if nearest and f"timm/{nearest[0]}" != name else ""
    return InputError(
        f"Unknown encoder {name!r}: it is no folder, and the Hub serves no such model.{hint} "
        "For a private or gated model, run `hf auth login`."
    )
