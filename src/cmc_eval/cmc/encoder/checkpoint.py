"""Imports the checkpoints of the authors' CMC and PyContrast code."""

import os
import re
from pathlib import Path
from typing import Any

from torch import Tensor

from cmc_eval.cmc.encoder.config import CMCConfig
from cmc_eval.cmc.encoder.model import CMCModel
from cmc_eval.cmc.views.color import COLOR_SPACES
from cmc_eval.encoders.checkpoints.reading import read_checkpoint
from cmc_eval.encoders.families.transformers_loading import quiet_transformers
from cmc_eval.errors import InputError, some, unknown_name
from cmc_eval.files.atomic import staged
from cmc_eval.findings import info, report

_WRAPPERS = r"(?:encoder\.)?(?:module\.)?"
_NETWORK_KEY = re.compile(_WRAPPERS + r"(?:(?P<first>l_to_ab|encoder1)|ab_to_l|encoder2)\.(?P<name>.+)")
_PYCONTRAST_HEAD_KEY = re.compile(_WRAPPERS + r"head[12](_jig)?\..+")
_BATCH_COUNTER = "num_batches_tracked"


@quiet_transformers()
def convert_checkpoint(
    checkpoint: str | os.PathLike[str], out: str | os.PathLike[str], *, color_space: str | None = None
) -> CMCModel:
    """Write one of the authors' checkpoints to the new model folder `out`, and return the model."""
    path = Path(checkpoint)
    folder = Path(out)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not an empty folder. Choose another --out.")
    weights, training_options = _read(path)
    networks = _split_by_view(path, weights)
    views = COLOR_SPACES[_color_space(path, training_options, color_space)]
    model = CMCModel(CMCConfig(views=views, **_architecture(path, networks[0])))
    renamed = {}
    for view, network in zip(views, networks, strict=True):
        for name, tensor in network.items():
            renamed[f"networks.{view}.{name}"] = tensor
    _load_exactly(path, model, renamed)
    with staged(folder) as draft:
        model.eval().save_pretrained(draft)
    return model


def _read(path: Path) -> tuple[dict[str, Tensor], Any]:
    """Return a checkpoint's state dict, and the options of its training run if it has them."""
    content = read_checkpoint(path)
    if not isinstance(content, dict) or not _is_state_dict(content.get("model", content)):
        raise InputError(f"{path} is not a CMC checkpoint: expected a state dict, alone or under the key 'model'.")
    return content.get("model", content), content.get("opt")


def _is_state_dict(content: object) -> bool:
    if not isinstance(content, dict):
        return False
    return all(isinstance(key, str) and isinstance(value, Tensor) for key, value in content.items())


def _split_by_view(path: Path, weights: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return the state dicts of the luminance network and of the colour network."""
    first: dict[str, Tensor] = {}
    second: dict[str, Tensor] = {}
    heads = []
    unexpected = []
    for key, tensor in weights.items():
        match = _NETWORK_KEY.fullmatch(key)
        if match:
            network = first if match["first"] else second
            if match["name"] in network:
                unexpected.append(key)
            network[match["name"]] = tensor
        elif _PYCONTRAST_HEAD_KEY.fullmatch(key):
            heads.append(key)
        else:
            unexpected.append(key)
    if not first:
        raise InputError(
            f"{path} is not a CMC checkpoint: no key starts with l_to_ab or encoder1. "
            "For a single network, use `cmc-eval probe --encoder ARCHITECTURE --weights FILE`."
        )
    if unexpected:
        raise InputError(f"{path} has unexpected keys: {some(unexpected, 4)}. Only the authors' networks convert.")
    if heads:
        message = f"Leaving out PyContrast's projection heads, which no probe reads: {some(heads, 4)}."
        report(info("unused_weights", message))
    return first, second


def _color_space(path: Path, options: object, asked: str | None) -> str:
    stated = options.get("view") if isinstance(options, dict) else getattr(options, "view", None)
    color_space = asked or stated
    if color_space is None:
        raise InputError(
            f"{path} does not say its colour space, and a wrong one would lower every score with no error. "
            f"Give --color-space: {', '.join(COLOR_SPACES)}. The authors' CMC code defaults to Lab; "
            "their PyContrast code uses YDbDr."
        )
    if stated is not None and stated != color_space:
        raise InputError(f"{path} says that it was trained on {stated}, not {asked}. Leave out --color-space.")
    if str(color_space) not in COLOR_SPACES:
        raise unknown_name("colour space", str(color_space), COLOR_SPACES)
    return color_space


def _architecture(path: Path, network: dict[str, Tensor]) -> dict[str, Any]:
    """Return the fields of a `CMCConfig`, read from one network's shapes, since older files have no `opt`."""

    def output_channels(name: str) -> int:
        if name not in network or network[name].ndim < 2:
            raise InputError(f"{path} lacks the key {name}. Only the authors' AlexNets and ResNets convert.")
        return network[name].shape[0]

    if any(name.startswith("conv_block_") for name in network):
        width = output_channels("conv_block_1.0.weight") / 48
        first_kernel = network["conv_block_1.0.weight"].shape[-1]
        arch = "small_alexnet" if first_kernel == 3 else "alexnet"
        return {"arch": arch, "width": width, "embedding_size": output_channels("fc8.0.weight")}

    if not any(".conv3." in name for name in network):
        arch = "resnet18"
    elif any(name.startswith("layer3.22.") for name in network):
        arch = "resnet101"
    else:
        arch = "resnet50"
    has_projection = any(name.startswith("fc.") for name in network)
    return {
        "arch": arch,
        "width": output_channels("layer1.0.conv1.weight") / 64,
        "stem_channels": output_channels("conv1.weight"),
        "embedding_size": output_channels("fc.weight") if has_projection else 0,
    }


def _load_exactly(path: Path, model: CMCModel, weights: dict[str, Tensor]) -> None:
    expected = model.state_dict()
    if not any(key.endswith(_BATCH_COUNTER) for key in weights):
        # PyTorch 0.4.0, which the authors began on, had no such counter. It does not affect the features.
        weights = weights | {key: value for key, value in expected.items() if key.endswith(_BATCH_COUNTER)}
    keys_by_fault = {
        "missing keys": [key for key in expected if key not in weights],
        "unexpected keys": [key for key in weights if key not in expected],
        "wrong shapes": [key for key in weights if key in expected and weights[key].shape != expected[key].shape],
        "values that are not finite": [key for key, value in weights.items() if not value.isfinite().all()],
    }
    faults = []
    for fault, keys in keys_by_fault.items():
        if keys:
            names = [key.removeprefix("networks.") for key in keys]
            faults.append(f"{fault}: {some(names, 4)}")
    if faults:
        raise InputError(
            f"{path} is not a whole {model.config.arch} of width {model.config.width:g}. It has {'; '.join(faults)}."
        )
    model.load_state_dict(weights)
