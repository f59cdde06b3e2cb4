"""What an encoder is, as it was loaded: for a look before a long run."""

from typing import Any

from tabulate import tabulate

from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.spec import format_model_args
from cmc_eval.errors import some


def inspect_encoder(encoder: FrozenEncoder, pooling: str = "default") -> dict[str, Any]:
    """Return the encoder's origin, preprocessing, layers and findings, as JSON values."""
    example = encoder.example_input(1)
    maps = encoder.feature_maps(example, "all")
    vectors = encoder(example, "all", pooling=pooling)
    layers = [
        {
            "name": name,
            "map": list(grid.shape[1:]),
            "pooling": encoder.pooling_used(name, pooling),
            "dimensions": vectors[name].shape[1],
        }
        for name, grid in maps.items()
    ]
    network = encoder.backbone.network
    return {
        **encoder.origin,
        "network": type(network).__name__,
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "weights_fingerprint": encoder.weights_fingerprint(),
        "views": list(encoder.views),
        "frames": encoder.backbone.frames,
        "preprocessing": encoder.preprocessing.to_dict(),
        "layers": layers,
        "findings": [finding.to_dict() for finding in encoder.backbone.findings],
        "notes": [finding.message for finding in encoder.backbone.findings],
    }


def inspection_lines(inspection: dict[str, Any]) -> list[str]:
    """Return what `inspect_encoder` gave as lines for a terminal."""
    facts = {
        "network": f"{inspection['network']}, {inspection['parameters']:,} parameters",
        "revision": inspection["revision"],
        "weights": _weights_text(inspection),
        "left unused": _unused_keys_text(inspection),
        "model args": format_model_args(inspection.get("model_args", {})),
        "input": _input_text(inspection),
        "resize": _resize_text(inspection["preprocessing"]),
        "normalise": _normalisation_text(inspection),
        "positions": inspection.get("position_embedding"),
    }
    lines = [inspection["id"]]
    for name, text in facts.items():
        if text:
            lines.append(f"  {name:12} {text}")

    rows = []
    for layer in inspection["layers"]:
        rows.append([layer["name"], _shape_text(layer["map"]), layer["pooling"], layer["dimensions"]])
    lines.append("")
    lines += tabulate(rows, ["layer", "map", "pooling", "dimensions"], tablefmt="plain").splitlines()

    if inspection["findings"]:
        lines.append("")
    for finding in inspection["findings"]:
        label = "Caveat" if finding["level"] == "caveat" else "Note"
        lines.append(f"{label}: {finding['message']}")
    return lines


def _weights_text(inspection: dict[str, Any]) -> str:
    checkpoint = inspection.get("checkpoint")
    if checkpoint:
        text = f"{checkpoint['file']}, entry {checkpoint['key']!r}, prefix {checkpoint['prefix']!r}"
    elif "seed" in inspection:
        text = f"random, from seed {inspection['seed']}"
    else:
        text = "its own"
    adapter = inspection.get("adapter")
    if adapter:
        text += f", with the {adapter['type']} adapter {adapter['folder']} merged"
    return text


def _unused_keys_text(inspection: dict[str, Any]) -> str:
    checkpoint = inspection.get("checkpoint")
    if not checkpoint:
        return ""
    return some(checkpoint["unused_keys"], 6) or "nothing"


def _input_text(inspection: dict[str, Any]) -> str:
    text = ", ".join(inspection["views"])
    if inspection["frames"] > 1:
        text += f", in clips of {inspection['frames']} frames"
    return text


def _resize_text(preprocessing: dict[str, Any]) -> str:
    size = preprocessing["resize"]
    resize = f"the short side to {size}" if isinstance(size, int) else f"to {_shape_text(size)}"
    return f"{resize}, {preprocessing['interpolation']}; centre crop {_shape_text(preprocessing['crop'])}"


def _normalisation_text(inspection: dict[str, Any]) -> str:
    if inspection["views"] != ["RGB"]:
        return "as each view is"
    preprocessing = inspection["preprocessing"]
    return f"mean {preprocessing['mean']}, std {preprocessing['std']}"


def _shape_text(sides: list[int]) -> str:
    return " x ".join(map(str, sides))
