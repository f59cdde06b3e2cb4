"""Files whose values do not fill their range: 12-bit images in 16-bit files, and black-and-white masks."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import datasets
import numpy as np

from cmc_eval.data.content import item_digests, undecoded
from cmc_eval.data.facts import attach_facts, describe
from cmc_eval.data.source import CacheDir, Row, Source, SourceSplit, short_hash
from cmc_eval.data.sources.builder import build
from cmc_eval.errors import InputError
from cmc_eval.files.cells import source_name
from cmc_eval.files.images import encode_image, encode_map, is_sixteen_bit, read_channels, read_image, read_mask
from cmc_eval.findings import info, report

_SAMPLE = 24  # of each split
_MOST_BITS_THAT_LOOK_DARK = 14
_WHITES = (255, 65535)


def with_full_ranges(data: datasets.DatasetDict, options: Mapping[str, Any]) -> datasets.DatasetDict:
    """Return the data with its images stretched by `bit_depth`, and black-and-white masks as classes 0 and 1."""
    facts = describe(data)
    cache_dir = options.get("cache_dir")
    bits = options.get("bit_depth")
    if isinstance(bits, int):
        if not has_sixteen_bit_images(data):
            raise InputError(f"--bit-depth does not apply to {facts.name}, which has no 16-bit images. Leave it out.")
        data = _recoded(data, "image", partial(_stretched, bits), bits, cache_dir)
        report(info("bit_depth", f"16-bit images are scaled from 0 to {2**bits - 1:,}"))

    class_count = options.get("num_labels") or len(facts.class_names) or 2
    ignore_index = options.get("ignore_index", facts.ignore_index)
    may_be_binary = "mask" in facts.columns and class_count == 2 and ignore_index is None
    if may_be_binary and _are_black_and_white(data):
        data = _recoded(data, "mask", _as_binary_mask, "binary", cache_dir)
        facts = dataclasses.replace(facts, class_names=facts.class_names or ("background", "foreground"))
        report(info("mask_recoded", "the masks are black and white, so white is class 1"))
    attach_facts(data, facts)
    return data


def has_sixteen_bit_images(data: datasets.DatasetDict) -> bool:
    return any(map(is_sixteen_bit, _sample_images(data)))


def refuse_dark_images(data: datasets.DatasetDict) -> None:
    """Refuse 16-bit images whose values stay so low that they would look black."""
    highest = 0
    with suppress(InputError):  # whoever reads the rows names the file
        for cell in filter(is_sixteen_bit, _sample_images(data)):
            highest = max(highest, int(read_channels(cell, "image")[..., :3].max()))
    used_bits = highest.bit_length()
    if not 0 < used_bits <= _MOST_BITS_THAT_LOOK_DARK:
        return
    likely_bits = max(used_bits + used_bits % 2, 8)
    raise InputError(
        f"The 16-bit images of {describe(data).name} end at {highest:,} of 65,535 in a sample, so the encoder would "
        f"see them nearly black. If their range is 0 to {2**likely_bits - 1:,}, give --bit-depth {likely_bits}; to "
        "read them as they are, --bit-depth 16."
    )


def as_source(data: datasets.DatasetDict) -> Source:
    """Return built splits as a source of their undecoded rows."""
    splits = {name: SourceSplit(len(split), split.__iter__, files=tuple) for name, split in undecoded(data).items()}
    first_split = next(iter(data.values()))
    return Source(describe(data), first_split.features, splits)


def _sample_images(data: datasets.DatasetDict) -> Iterator[object]:
    """Yield undecoded images, evenly spaced through each split."""
    for split in data.values():
        if "image" in split.features:
            rows = np.unique(np.linspace(0, len(split) - 1, _SAMPLE).astype(int))
            cells = split.select_columns("image").with_format("arrow")[rows].column(0).to_pylist()
            yield from filter(None, cells)


def _stretched(bits: int, cell: object) -> bytes | None:
    """Return a 16-bit image in 8 bits, with `bits` as its full range; and None for any other image."""
    if not is_sixteen_bit(cell):
        return None
    values = read_channels(cell, "image")
    values = values[..., :3] if values.shape[2] > 2 else values[..., :1]
    if values.max() >= 2**bits:
        raise InputError(
            f"{source_name(cell, 'image')} has the value {values.max():,}, beyond --bit-depth {bits}. Raise it."
        )
    pixels = np.rint(values * (255 / (2**bits - 1))).astype(np.uint8)
    return encode_image(read_image(pixels))


def _as_binary_mask(cell: object) -> bytes:
    return encode_map((read_mask(cell) > 0).astype(np.uint8))


def _are_black_and_white(data: datasets.DatasetDict) -> bool:
    """Return whether the masks hold only 0 and one white. Beside any other value, 255 may mark unlabelled pixels."""
    whites: set[int] = set()
    try:
        for mask in _all_masks(data):
            highest = int(mask.max())
            has_greys = ((mask != 0) & (mask != highest)).any()
            if has_greys or highest not in (0, *_WHITES):
                return False
            if highest:
                whites.add(highest)
    except InputError:
        return False
    return len(whites) == 1


def _all_masks(data: datasets.DatasetDict) -> Iterator[np.ndarray]:
    for split in undecoded(data).values():
        if "mask" in split.features:
            for row in split.select_columns("mask"):
                yield read_mask(row["mask"])


def _recoded(
    data: datasets.DatasetDict, column: str, recode: Callable[[object], bytes | None], key: object, cache_dir: CacheDir
) -> datasets.DatasetDict:
    """Return the data with the cells of `column` that `recode` replaces. `key` names that change in the cache."""

    def recoded_rows(split: SourceSplit) -> Iterator[Row]:
        for row in split.rows():
            content = recode(row[column])
            if content is None:
                yield row
            else:
                yield row | {column: {"bytes": content, "path": source_name(row[column], column)}}

    source = as_source(data)
    splits = {}
    for name, split in source.splits.items():
        dataset = data[name]
        if column in dataset.features:
            digests = [item_digests(dataset, feature, cache_dir=cache_dir).tobytes() for feature in dataset.features]
            settings = (column, key, short_hash(b"".join(digests)))
            splits[name] = SourceSplit(split.size, partial(recoded_rows, split), files=tuple, settings=settings)
    rebuilt = build(dataclasses.replace(source, splits=splits), cache_dir=cache_dir)
    return datasets.DatasetDict({name: rebuilt.get(name, split) for name, split in data.items()})
