"""Brings what earlier releases stored up to today's formats, as it is opened. Nothing else knows an older format."""

import re
from typing import Any

from cmc_eval.findings import Finding, caveat, info

Stored = dict[str, Any]

# Format 1 had notes in free text. Those that only say what was done are infos; any other is a caveat.
_PLAIN_NOTES = re.compile(
    r"no split found|the test split has no labels|not part of the dataset|are taken from|split has no items of|"
    r"taken for a sample answer|lacks the target's column|beside it is not read|16-bit images are scaled|"
    r"black and white|mask pixels of -1|^Only \d+ \w+ validate|^Nothing varies|^Each item is scored once|"
    r"^Scores are means over|so they choose nothing|^Too little of the validation split|^These heads diverged|"
    r"^The short side is|^The \d+ rows hold|is read with --model-args|trained with QuickGELU|only its last\.|"
    r"only its own pooled feature|is large beside its spread|is read without --columns|^The fraction "
)
_PRETRAINED_NOTE = re.compile(r"was pre-trained on \d+ items of")


def migrate_record(record: Stored) -> Stored:
    """The content of a `result.json`."""
    if record["format_version"] > 1:
        return record
    findings = [_finding_of_note(str(note)) for note in record.get("notes", ())]
    details = record.get("details", {})
    if record["protocol"].get("shots") or "folds" in details or "fractions" in details:
        findings.append(
            caveat(
                "narrow_interval",
                "This run's intervals for few-shot draws, fractions or folds cover the sampling of test items alone, "
                "so they are too narrow. Run it again with this release.",
            )
        )
    return record | {"findings": [finding.to_dict() for finding in findings]}


def migrate_dataset_facts(facts: Stored) -> Stored:
    """Those in the card of a Parquet export, in a dataset saved to disk, or in `features.json`."""
    if "findings" in facts:
        return facts
    findings = [_finding_of_note(str(note)).to_dict() for note in facts.get("notes", ())]
    # Only a published set's own layout has a name other than these.
    is_published = facts.get("layout", "") not in ("", "masks", "table", "classes", "groups", "domains")
    return facts | {"findings": findings, "is_official": is_published or bool(facts.get("official_sizes"))}


def _finding_of_note(note: str) -> Finding:
    if _PRETRAINED_NOTE.search(note):
        return caveat("pretrained_on_test", note)
    if note.startswith("no split found"):
        return info("seeded_split", note)
    if _PLAIN_NOTES.search(note):
        return info("stored_note", note)
    return caveat("stored_caveat", note)
