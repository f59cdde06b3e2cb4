"""What an encoder is, as it was loaded: for a look before a long run."""

from typing import Any

from tabulate import tabulate

from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.request import spelt
from cmc_eval.errors import some


def inspect_encoder(encoder: FrozenEncoder, pooling: str = "default") -> dict[str, Any]:
    example, network = encoder.example_input(1), encoder.backbone.network
    maps, vectors = encoder.feature_maps(example, "all"), encoder(example, "all", pooling=pooling)
    layers = [
        {
            "name": name,
            "map": [*grid.shape[1:]],
            "pooling": encoder.pooling_used(name, pooling),
            "dimensions": vectors[name].shape[1],
        }
        for name, grid in maps.items()
    ]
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


def inspection_lines(found: dict[str, Any]) -> list[str]:
    steps, checkpoint, adapter = found["preprocessing"], found.get("checkpoint"), found.get("adapter")
    resize = (
        f"the short side to {steps['resize']}" if isinstance(steps["resize"], int) else f"to {_by(steps['resize'])}"
    )
    weights = f"random, from seed {found['seed']}" if "seed" in found else "its own"
    if checkpoint:
        weights = f"{checkpoint['file']}, entry {checkpoint['key']!r}, prefix {checkpoint['prefix']!r}"
    facts = {
        "network": f"{found['network']}, {found['parameters']:,} parameters",
        "revision": found["revision"],
        "weights": weights + (f", with the {adapter['type']} adapter {adapter['folder']} merged" if adapter else ""),
        "left unused": checkpoint and (some(checkpoint["unused_keys"], 6) or "nothing"),
        "model args": spelt(found.get("model_args", {})),
        "input": ", ".join(found["views"]) + f", in clips of {found['frames']} frames" * (found["frames"] > 1),
        "resize": f"{resize}, {steps['interpolation']}; centre crop {_by(steps['crop'])}",
        "normalise": f"mean {steps['mean']}, std {steps['std']}" if found["views"] == ["RGB"] else "as each view is",
        "positions": found.get("position_embedding"),
    }
    rows = [[layer["name"], _by(layer["map"]), layer["pooling"], layer["dimensions"]] for layer in found["layers"]]
    table = tabulate(rows, ["layer", "map", "pooling", "dimensions"], tablefmt="plain")
    lines = [found["id"], *(f"  {name:12} {text}" for name, text in facts.items() if text), "", *table.splitlines()]
    if found["findings"]:
        lines.append("")
    for finding in found["findings"]:
        label = "Caveat" if finding["level"] == "caveat" else "Note"
        lines.append(f"{label}: {finding['message']}")
    return lines


def _by(sides: list[int]) -> str:
    return " x ".join(map(str, sides))
