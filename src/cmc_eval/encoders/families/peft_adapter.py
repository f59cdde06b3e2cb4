"""PEFT adapters, merged into the weights of the model that they were trained on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from torch import nn

from cmc_eval.encoders.backbone import Backbone
from cmc_eval.encoders.checkpoints.naming import is_ignored, may_go_unused
from cmc_eval.encoders.checkpoints.reading import Tensors, read_checkpoint
from cmc_eval.encoders.families.extras import optional_library
from cmc_eval.encoders.spec import EncoderSpec
from cmc_eval.errors import InputError, explained, some
from cmc_eval.findings import info

ADAPTER_CONFIG = "adapter_config.json"
_PEFT_PREFIX = "base_model.model."  # what PEFT puts before every key


def merge_adapter(backbone: Backbone, source: str, spec: EncoderSpec) -> None:
    """Merge the adapter in a folder or Hub repository into the backbone's weights.

    PEFT passes over tensors that it finds no place for, so both sides are counted here.
    """
    peft = optional_library("peft", extra="peft", needed_by=f"The adapter {source}")
    weight_files = [peft.utils.SAFETENSORS_WEIGHTS_NAME, peft.utils.WEIGHTS_NAME]
    folder = Path(source)
    if not folder.is_dir():
        folder = Path(snapshot_download(source, revision=spec.revision, allow_patterns=[ADAPTER_CONFIG, *weight_files]))
    tensors = _read_weights(folder, weight_files)

    with explained(f"Cannot apply the adapter {source}", "Merge it with the library that trained it, and save that."):
        config = peft.PeftConfig.from_pretrained(folder)
        base_model, encoder_prefix = _nest_as_trained(backbone, [key.removeprefix(_PEFT_PREFIX) for key in tensors])
        tensors = _with_current_names(tensors, backbone, encoder_prefix, config)
        config.task_type = None
        config.base_model_name_or_path = None
        saved_modules = [name for name in config.modules_to_save or () if not may_go_unused(name)]
        config.modules_to_save = saved_modules or None
        model = peft.get_peft_model(base_model, config)
        load_report = peft.set_peft_model_state_dict(model, dict(tensors))
        adapter_parameters = {name for name, _ in model.named_parameters() if "default" in name.split(".")}
        model.merge_and_unload(safe_merge=True).eval()

    missing_keys = sorted(adapter_parameters.intersection(load_report.missing_keys))
    if missing_keys:
        raise InputError(
            f"The adapter {source} lacks {some(missing_keys)}. Check that its config belongs to its weights."
        )
    unused_keys = sorted(set(load_report.unexpected_keys))
    backbone.ignored_weights += _ignored_keys(load_report.unexpected_keys, encoder_prefix, source, spec)

    adapter_name = Path(source).name
    backbone.adapter = {"folder": adapter_name, "type": config.peft_type.value, "base_revision": backbone.revision}
    message = f"Merged {len(tensors) - len(unused_keys)} tensors of the adapter {adapter_name}."
    backbone.findings.append(info("adapter_merged", message))
    if unused_keys:
        message = f"The adapter {adapter_name} has {len(unused_keys)} unused keys: {some(unused_keys, 12)}."
        backbone.findings.append(info("unused_weights", message))


def _read_weights(folder: Path, file_names: Sequence[str]) -> Tensors:
    for file_name in file_names:
        if (folder / file_name).is_file():
            return read_checkpoint(folder / file_name)
    return read_checkpoint(folder / file_names[0])  # which says that it does not exist


def _ignored_keys(unused_keys: Sequence[str], encoder_prefix: str, source: str, spec: EncoderSpec) -> list[str]:
    """Return the unused keys that lie inside the encoder, and raise unless `--ignore-weights` names them all."""
    ignored_keys = []
    refused_keys = []
    for key in unused_keys:
        name = key.removeprefix(_PEFT_PREFIX)
        # Of a model with two towers, the other one's adapter is not needed.
        if not name.startswith(encoder_prefix) or may_go_unused(name.removeprefix(encoder_prefix)):
            continue
        if is_ignored(spec.ignore_weights, name, key):
            ignored_keys.append(key)
        else:
            refused_keys.append(key)
    if refused_keys:
        raise InputError(
            f"The adapter {source} holds tensors that its base has no place for, such as {some(refused_keys)}."
        )
    return ignored_keys


def _nest_as_trained(backbone: Backbone, keys: list[str]) -> tuple[nn.Module, str]:
    """Return the network under the prefix that it had in training, such as `vit.` in a classifier, and that prefix."""
    children: set[str] = set()
    for layout in backbone.key_layouts():
        children.update(name.partition(".")[0] for name in layout)
    top_level_names = dict.fromkeys(key.partition(".")[0] for key in keys)
    for parent in top_level_names:
        if parent in children or may_go_unused(parent):
            continue
        names_inside = [key.split(".")[1] for key in keys if key.startswith(f"{parent}.")]
        if children.intersection(names_inside):
            return nn.ModuleDict({parent: backbone.network}), f"{parent}."
    return backbone.network, ""


def _with_current_names(tensors: Tensors, backbone: Backbone, encoder_prefix: str, config: Any) -> Tensors:
    """Return the tensors under the names that the modules have today, and point `config` at those modules.

    transformers 5 renamed many modules, such as ViT's `query`. Older adapters have the names of its file.
    """
    prefix = _PEFT_PREFIX + encoder_prefix
    current_names = _current_module_names(backbone)
    renamed = {}
    target_modules = set()
    for key, tensor in tensors.items():
        old_names = [name for name in current_names if key.startswith(f"{prefix}{name}.")]
        new_name = current_names[old_names[0]] if old_names else None
        if new_name:
            key = key.replace(prefix + old_names[0], prefix + new_name, 1)
            if ".lora_" in key:
                target_modules.add(encoder_prefix + new_name)
        renamed[key] = tensor

    # Patterns would still hold the old names.
    has_patterns = getattr(config, "rank_pattern", None) or getattr(config, "alpha_pattern", None)
    if renamed.keys() == tensors.keys() or has_patterns or not target_modules:
        return tensors
    config.target_modules = target_modules
    config.layers_to_transform = None
    config.layers_pattern = None
    return renamed


def _current_module_names(backbone: Backbone) -> dict[str, str | None]:
    """Return each module's name in memory, by the name that it has in files."""
    in_memory, *in_files = backbone.key_layouts()
    module_by_address = {tensor.data_ptr(): name.rpartition(".")[0] for name, tensor in in_memory.items()}
    current_names = {}
    for layout in in_files:
        for name, tensor in layout.items():
            current_names[name.rpartition(".")[0]] = module_by_address.get(tensor.data_ptr())
    return current_names
