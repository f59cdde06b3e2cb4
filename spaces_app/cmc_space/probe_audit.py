"""The audit that a visitor may add to a probe: pictures of near-duplicates and of suspect labels."""

from dataclasses import replace
from pathlib import Path

from cmc_eval import audit
from cmc_eval.display import Section
from cmc_space.answer import Answer, Code, PictureGrid, command_line
from cmc_space.probe_data import Upload

_MOST_PAIRS = 6
_MOST_SUSPECTS = 12


def with_audit(answer: Answer, upload: Upload, encoder: str, image_size: int, out: Path) -> Answer:
    """The page shows the first pictures, and `out` gets the whole report and both tables."""
    found = audit(encoder, upload.preview.data, image_size=image_size, cache_dir=upload.preview.options["cache_dir"])
    out.mkdir()
    for name, content in found.files().items():  # `save` would note their hashes in the cache that all share
        (out / name).write_bytes(content)
    flags = {**upload.reading_flags, "encoder": encoder, "image_size": image_size, "out": "audit"}
    command = Code("The audit, on your machine", command_line("check-dataset", f"./{upload.archive.name}", **flags))
    return replace(
        answer,
        blocks=[*answer.blocks, *map(_first_pictures, found.sections)],
        notes=[*answer.notes, *(finding.message for finding in found.findings if not finding.is_caveat)],
        then=[command, *answer.then],
    )


def _first_pictures(section: Section) -> Section:
    text = f"{section.text} The download's audit/ folder lists them all."
    if section.wide_pictures:
        return PictureGrid(section.title, text, pictures=section.pictures[:_MOST_PAIRS], columns=2)
    return Section(section.title, text, pictures=section.pictures[:_MOST_SUSPECTS])
