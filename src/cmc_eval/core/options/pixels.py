"""The options that say how stored pixels are read, as plain values."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from cmc_eval.core.options.option import refuse
from cmc_eval.errors import InputError

PIXEL_OPTIONS = ("bands", "value_range", "bit_depth")


def stated_bands(options: Mapping[str, Any]) -> tuple[int, ...] | None:
    if "bands" not in options:
        return None
    bands = _numbers(options["bands"])
    if not bands or not all(band.is_integer() and band >= 0 for band in bands):
        raise InputError(f"--bands must be whole numbers from 0, such as 3,2,1; got {options['bands']!r:.60}.")
    return tuple(int(band) for band in bands)


def stated_value_range(options: Mapping[str, Any]) -> tuple[float, float] | None:
    if "bit_depth" in options:
        refuse(options, ["value_range"], "beside --bit-depth, which says the same")
        return 0.0, 2.0 ** options["bit_depth"] - 1
    if "value_range" not in options:
        return None
    ends = _numbers(options["value_range"])
    if len(ends) != 2 or not -math.inf < ends[0] < ends[1] < math.inf:
        raise InputError(
            f"--value-range must be two numbers, the lower first, such as 0,4095; got {options['value_range']!r:.60}."
        )
    return ends[0], ends[1]


def _numbers(value: object) -> list[float]:
    """Return the numbers of a list or of text with commas; or none, if anything else is among them."""
    try:
        return np.asarray(value.split(",") if isinstance(value, str) else value, float).ravel().tolist()
    except (TypeError, ValueError):
        return []
