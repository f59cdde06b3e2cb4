"""Which layers a user means, and how layers are named."""

from collections.abc import Sequence

from cmc_eval.errors import unknown_name


def listed_names(names: str | Sequence[str]) -> list[str]:
    """Return a list of names, from a list or from comma-separated text."""
    if isinstance(names, str):
        return [name.strip() for name in names.split(",")]
    return list(names)


def resolve_layers(layers: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """Return the layers that "last", "all", "a,b" or a list of names stands for, in the order of `known`."""
    asked = listed_names(layers)
    choices = [*known, "last", "all"]
    if not asked:
        raise unknown_name("layer", "", choices)
    for name in asked:
        if name not in choices:
            raise unknown_name("layer", str(name), choices)
    if "all" in asked:
        return list(known)
    if "last" in asked:
        asked += known[-1:]
    return [name for name in known if name in asked]


def layers_ending_with(layer: str, known: Sequence[str], count: int) -> list[str]:
    """Return `layer` and the `count` - 1 layers before it, or as many as there are, shallow to deep."""
    up_to_layer = known[: known.index(layer) + 1]
    return list(up_to_layer[-count:])


def numbered_layers(kind: str, count: int) -> list[str]:
    """Return names such as block1, block2, ..."""
    return [f"{kind}{number}" for number in range(1, count + 1)]
