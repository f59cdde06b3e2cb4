"""The mean and deviation of each of an encoder's channels, however many it has."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError, explained
from cmc_eval.findings import Finding, caveat

Normalisation = Mapping[str, tuple[float, ...]]  # `mean` and `std`, where stated: one value, or one for each channel

_LARGEST = 2  # more than this is in a file's own units


def read_normalisation(mean: Sequence[float] | float | None, std: Sequence[float] | float | None) -> Normalisation:
    normalisation = {}
    for name, values in (("mean", mean), ("std", std)):
        if values is None:
            continue
        with explained(f"--{name} must be one number, or one for each channel", "Give them for pixels from 0 to 1."):
            numbers = np.asarray(values, float).ravel()
            if not numbers.size or not (np.abs(numbers) <= _LARGEST).all():
                raise ValueError(f"got {numbers.tolist()}")
        normalisation[name] = tuple(numbers.tolist())
    return normalisation


def for_channels(preprocessing: Preprocessing, channels: int, stated: Normalisation) -> Preprocessing:
    """Return the preprocessing with a mean and deviation for that many channels.

    They are the stated ones, or else its own. Where its own are for other channels, their average serves all.
    """
    normalisation = {}
    for name in ("mean", "std"):
        own = getattr(preprocessing, name)
        values = stated.get(name) or (own if len(own) == channels else (round(float(np.mean(own)), 6),))
        if len(values) not in (1, channels):
            raise InputError(
                f"--{name} has {len(values)} values, and the encoder takes {channels} channels. Give one number, or "
                "one for each."
            )
        if channels != 3 and max(map(abs, values)) > _LARGEST:
            raise InputError(
                f"The encoder's {name} reaches {max(values):g}, so it is in its files' own units. Give --value-range "
                "0,HIGH, and --mean and --std divided by HIGH."
            )
        normalisation[name] = values if len(values) == channels else values * channels
    return replace(preprocessing, mean=normalisation["mean"], std=normalisation["std"])


def while_loading(own: Preprocessing, channels: int, stated: Normalisation) -> Preprocessing:
    """Return `for_channels`, passing over values for other channels: a checkpoint may yet change their number."""
    fitting = {name: values for name, values in stated.items() if len(values) in (1, channels)}
    return for_channels(own, channels, fitting)


def assumed_normalisation(own: Preprocessing, channels: int, stated: Normalisation) -> list[Finding]:
    """Return a caveat if `for_channels` has to average."""
    serves_any_channels = len(set(own.mean)) == len(set(own.std)) == 1
    if own.channels == channels or serves_any_channels or len(stated) == 2:
        return []
    used = while_loading(own, channels, stated)
    message = (
        f"The encoder states no normalisation for its input of {channels} channels, so a mean of {used.mean[0]:.3g} "
        f"and a deviation of {used.std[0]:.3g} are assumed. Give --mean and --std as they were in training."
    )
    return [caveat("normalisation_assumed", message)]
