"""From an encoder's name (a Hub id, a timm name or a folder) to its adapter."""

import difflib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

from cmc_eval.encoders.backbone import Backbone
from cmc_eval.encoders.families.timm_backbone import load_timm
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError, explained, first_line

OFFLINE_ENCODER = "random:timm/resnet18.a1_in1k"


class NoNetworkError(InputError):
    """The encoder is not cached, and the Hub cannot be reached."""


def load_backbone(
    name: str,
    *,
    pretrained: bool,
    revision: str | None,
    image_size: int | None,
    views: Sequence[str] | None,
    preprocessing: Preprocessing | None = None,
    adapter: Callable[[Any, Preprocessing], Backbone] | None = None,
) -> tuple[Backbone, str | None]:
    """The adapter, and the Hub commit that it came from.

    For a transformers model, `preprocessing` stands in for its image processor and `adapter` for the usual adapter.
    """
    is_folder = Path(name).is_dir()
    timm_name = name.removeprefix("timm/")
    if not is_folder and revision is None and "/" not in timm_name and _is_timm_name(timm_name):
        # timm knows these architectures itself, so random weights need no network.
        _refuse_views(name, views)
        try:
            backbone = load_timm(timm_name, pretrained=pretrained, image_size=image_size)
        except (OSError, RuntimeError) as error:
            raise _unavailable(name, error) from error
        return backbone, _cached_commit(backbone.network.pretrained_cfg.get("hf_hub_id")) if pretrained else None

    config_file = Path(name) / "config.json" if is_folder else _download_config(name, revision)
    commit = None if is_folder else config_file.parent.name
    with explained(f"Cannot read {config_file}", "An encoder folder is what `save_pretrained` writes."):
        config = dict(json.loads(config_file.read_bytes()))
    with explained(f"Cannot load the encoder {name}"):
        if config.get("model_type") == "cmc":
            return _load_cmc(name, pretrained, commit, image_size, views), commit
        _refuse_views(name, views)
        if "pretrained_cfg" in config:
            source = f"local-dir:{name}" if is_folder else f"hf-hub:{name}@{commit}"
            arguments = config.get("model_args")
            return load_timm(source, pretrained=pretrained, image_size=image_size, model_args=arguments), commit
        from cmc_eval.encoders.families.transformers_loading import load_transformers

        return load_transformers(name, pretrained, commit, image_size, preprocessing, adapter), commit


def _load_cmc(
    name: str, pretrained: bool, commit: str | None, image_size: int | None, views: Sequence[str] | None
) -> Backbone:
    from cmc_eval.encoders.cmc.backbone import CMCBackbone
    from cmc_eval.encoders.cmc.config import CMCConfig
    from cmc_eval.encoders.cmc.model import CMCModel
    from cmc_eval.encoders.families.transformers_loading import load_whole_model

    config = CMCConfig.from_pretrained(name, revision=commit)
    model = load_whole_model(CMCModel, name, commit, config) if pretrained else CMCModel(config).to(torch.float32)
    backbone = CMCBackbone(model, views)
    backbone.preprocessing = backbone.preprocessing.with_image_size(image_size)
    return backbone


def _refuse_views(name: str, views: Sequence[str] | None) -> None:
    if views is not None and [view.upper() for view in views] != ["RGB"]:
        raise InputError(
            f"{name} was trained on RGB, not on {', '.join(views)}. Views belong to the weights: "
            f"pre-train for them with `cmc-eval pretrain --views {','.join(views)}`."
        )


def _is_timm_name(name: str) -> bool:
    return timm.is_model(name) and ("." not in name or name in timm.list_pretrained(name.partition(".")[0] + ".*"))


def _cached_commit(repo_id: str | None) -> str | None:
    found = try_to_load_from_cache(repo_id, "model.safetensors") if repo_id else None
    return Path(found).parent.name if isinstance(found, str) else None


def _download_config(name: str, revision: str | None) -> Path:
    if Path(name).is_file():
        raise InputError(
            f"The encoder {name} is a file. Name its architecture with --encoder and give it as --weights."
        )
    try:
        return Path(hf_hub_download(name, "config.json", revision=revision))
    except HFValidationError as error:
        raise InputError(f"The encoder folder {name} does not exist, and that is no Hub id.") from error
    except (OSError, HfHubHTTPError) as error:
        raise _unavailable(name, error) from error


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
