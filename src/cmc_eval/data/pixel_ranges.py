"""Files whose values do not fill their range: 12-bit images in 16-bit files, and black-and-white masks."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial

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


def with_full_ranges(data: datasets.DatasetDict, options: Mapping[str, object]) -> datasets.DatasetDict:
    facts, cache_dir = describe(data), options.get("cache_dir")
    assert cache_dir is None or not isinstance(cache_dir, int)
    recoded = partial(_recoded, cache_dir=cache_dir)  # type: ignore[arg-type]
    if isinstance(bits := options.get("bit_depth"), int):
        if not has_sixteen_bit_images(data):
            raise InputError(f"--bit-depth does not apply to {facts.name}, which has no 16-bit images. Leave it out.")
        data = recoded(data, "image", partial(_stretched, bits), bits)
        report(info("bit_depth", f"16-bit images are scaled from 0 to {2**bits - 1:,}"))
    stated = options.get("num_labels") or len(facts.class_names) or 2
    may_be_binary = "mask" in facts.columns and stated == 2 and options.get("ignore_index", facts.ignore_index) is None
    if may_be_binary and _are_black_and_white(data):
        data = recoded(data, "mask", lambda cell: encode_map((read_mask(cell) > 0).astype(np.uint8)), "binary")
        facts = dataclasses.replace(
            facts,
            class_names=facts.class_names or ("background", "foreground"),
        )
        report(info("mask_recoded", "the masks are black and white, so white is class 1"))
    attach_facts(data, facts)
    return data


def has_sixteen_bit_images(data: datasets.DatasetDict) -> bool:
    return any(map(is_sixteen_bit, _sample(data, "image")))


def as_source(data: datasets.DatasetDict) -> Source:
    splits = {name: SourceSplit(len(split), split.__iter__, tuple) for name, split in undecoded(data).items()}
    return Source(describe(data), next(iter(data.values())).features, splits)


def _sample(data: datasets.DatasetDict, column: str) -> Iterator[object]:
    for split in data.values():
        if column in split.features:
            rows = np.unique(np.linspace(0, len(split) - 1, _SAMPLE).astype(int))
            cells = split.select_columns(column).with_format("arrow")[rows].column(0).to_pylist()
            yield from filter(None, cells)


def refuse_dark_images(data: datasets.DatasetDict) -> None:
    highest = 0
    with suppress(InputError):  # whoever reads the rows names the file
        for cell in filter(is_sixteen_bit, _sample(data, "image")):
            highest = max(highest, int(read_channels(cell, "image")[..., :3].max()))
    if not 0 < highest.bit_length() <= _MOST_BITS_THAT_LOOK_DARK:
        return
    bits = max(highest.bit_length() + highest.bit_length() % 2, 8)
    raise InputError(
        f"The 16-bit images of {describe(data).name} end at {highest:,} of 65,535 in a sample, so the encoder would "
        f"see them nearly black. If their range is 0 to {2**bits - 1:,}, give --bit-depth {bits}; to read them as "
        "they are, --bit-depth 16."
    )


def _stretched(bits: int, cell: object) -> bytes | None:
    if not is_sixteen_bit(cell):
        return None
    values = read_channels(cell, "image")
    values = values[..., :3] if values.shape[2] > 2 else values[..., :1]
    if values.max() >= 2**bits:
        raise InputError(
            f"{source_name(cell, 'image')} has the value {values.max():,}, beyond --bit-depth {bits}. Raise it."
        )
    return encode_image(read_image(np.rint(values * (255 / (2**bits - 1))).astype(np.uint8)))


def _are_black_and_white(data: datasets.DatasetDict) -> bool:
    """Reads every mask, unless one holds another value: then 255 may mark unlabelled pixels."""
    found: set[int] = set()
    try:
        for split in undecoded(data).values():
            for row in split.select_columns("mask") if "mask" in split.features else ():
                mask = read_mask(row["mask"])
                if (highest := int(mask.max())) not in (0, *_WHITES) or ((mask != 0) & (mask != highest)).any():
                    return False
                found.add(highest)
    except InputError:
        return False
    return len(found - {0}) == 1


def _recoded(
    data: datasets.DatasetDict, column: str, recode: Callable[[object], bytes | None], key: object, cache_dir: CacheDir
) -> datasets.DatasetDict:
    def rows(split: SourceSplit) -> Iterator[Row]:
        for row in split.rows():
            content = recode(row[column])
            yield (
                row if content is None else row | {column: {"bytes": content, "path": source_name(row[column], column)}}
            )

    source, splits = as_source(data), {}
    for name, split in source.splits.items():
        if column in (own := data[name]).features:
            content = b"".join(item_digests(own, each, cache_dir=cache_dir).tobytes() for each in own.features)
            splits[name] = SourceSplit(split.size, partial(rows, split), tuple, (column, key, short_hash(content)))
    built = build(dataclasses.replace(source, splits=splits), cache_dir=cache_dir)
    return datasets.DatasetDict({name: built.get(name, split) for name, split in data.items()})
