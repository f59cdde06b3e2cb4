"""PEFT adapters, merged into the weights of the model that they were trained on."""

from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from torch import nn

from cmc_eval.encoders.backbone import Backbone, optional_library
from cmc_eval.encoders.checkpoints.naming import is_ignored, is_spare
from cmc_eval.encoders.checkpoints.reading import Tensors, read_checkpoint
from cmc_eval.encoders.request import Request
from cmc_eval.errors import InputError, explained, some
from cmc_eval.findings import info

ADAPTER_CONFIG = "adapter_config.json"
_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_PEFTS = "base_model.model."


def merge_adapter(backbone: Backbone, source: str, request: Request) -> None:
    """PEFT passes over tensors that it finds no place for, so both sides are counted here."""
    peft = optional_library("peft", "peft", f"The adapter {source}")
    folder = Path(source)
    if not folder.is_dir():
        folder = Path(snapshot_download(source, revision=request.revision, allow_patterns=[ADAPTER_CONFIG, *_FILES]))
    tensors = read_checkpoint(next((folder / name for name in _FILES if (folder / name).is_file()), folder / _FILES[0]))
    with explained(f"Cannot apply the adapter {source}", "Merge it with the library that trained it, and save that."):
        config = peft.PeftConfig.from_pretrained(folder)
        host, place = _as_trained(backbone, [key.removeprefix(_PEFTS) for key in tensors])
        tensors = _with_current_names(tensors, backbone, _PEFTS + place, config)
        config.task_type = config.base_model_name_or_path = None
        config.modules_to_save = [name for name in config.modules_to_save or () if not is_spare(name)] or None
        model = peft.get_peft_model(host, config)
        report = peft.set_peft_model_state_dict(model, dict(tensors))
        trained = {name for name, _ in model.named_parameters() if "default" in name.split(".")}
        model.merge_and_unload(safe_merge=True).eval()
    if missing := sorted(trained.intersection(report.missing_keys)):
        raise InputError(f"The adapter {source} lacks {some(missing)}. Check that its config belongs to its weights.")
    names = {key: key.removeprefix(_PEFTS) for key in report.unexpected_keys}
    # Of a model with two towers, the other one's adapter is not needed.
    unused = [key for key, name in names.items() if name.startswith(place) and not is_spare(name.removeprefix(place))]
    if dropped := [key for key in unused if not is_ignored(request.ignore_weights, key, names[key])]:
        raise InputError(f"The adapter {source} holds tensors that its base has no place for, such as {some(dropped)}.")
    backbone.ignored_weights += unused
    backbone.adapter = {"folder": Path(source).name, "type": config.peft_type.value, "base_revision": backbone.revision}
    adapter_name = Path(source).name
    merged = len(tensors) - len(names)
    backbone.findings.append(info("adapter_merged", f"Merged {merged} tensors of the adapter {adapter_name}."))
    if names:
        message = f"The adapter {adapter_name} has {len(names)} unused keys: {some(sorted(names), 12)}."
        backbone.findings.append(info("unused_weights", message))


def _as_trained(backbone: Backbone, keys: list[str]) -> tuple[nn.Module, str]:
    """The network under the name that it had in the trained model, such as `vit.` in a classifier, and that name."""
    network = backbone.network
    children = {name.partition(".")[0] for layout in backbone.key_layouts() for name in layout}
    for place in dict.fromkeys(key.partition(".")[0] for key in keys):
        inside = [key.split(".")[1] for key in keys if key.startswith(f"{place}.")]
        if place not in children and not is_spare(place) and children.intersection(inside):
            return nn.ModuleDict({place: network}), f"{place}."
    return network, ""


def _with_current_names(tensors: Tensors, backbone: Backbone, prefix: str, config: Any) -> Tensors:
    """transformers 5 renamed many modules, such as ViT's `query`. Older adapters have the names of its file."""
    in_memory, *others = backbone.key_layouts()
    current = {each.data_ptr(): name.rpartition(".")[0] for name, each in in_memory.items()}
    modules = {
        name.rpartition(".")[0]: current.get(each.data_ptr()) for layout in others for name, each in layout.items()
    }
    renamed, targets = {}, set()
    for key, tensor in tensors.items():
        old = next((name for name in modules if key.startswith(f"{prefix}{name}.")), None)
        if old and (new := modules[old]):
            key = key.replace(prefix + old, prefix + new, 1)
            targets |= {prefix.removeprefix(_PEFTS) + new} if ".lora_" in key else set()
        renamed[key] = tensor
    has_patterns = getattr(config, "rank_pattern", None) or getattr(config, "alpha_pattern", None)
    if renamed.keys() == tensors.keys() or has_patterns or not targets:  # patterns would still hold the old names
        return tensors
    config.target_modules, config.layers_to_transform, config.layers_pattern = targets, None, None
    return renamed
