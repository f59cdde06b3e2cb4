"""Brings what earlier releases stored up to today's formats, as it is opened. Nothing else knows an older format."""

import re
from dataclasses import MISSING, fields
from typing import Any

import numpy as np

from cmc_eval.core.score import Score
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.findings import Finding, caveat, info

Stored = dict[str, Any]  # as JSON holds it
Arrays = dict[str, np.ndarray]  # as `outcomes.npz` holds them

# Format 1 had notes in free text. Those that only say what was done are infos; any other is a caveat.
_INFO_NOTES = re.compile(
    r"no split found|the test split has no labels|not part of the dataset|are taken from|split has no items of|"
    r"taken for a sample answer|lacks the target's column|beside it is not read|16-bit images are scaled|"
    r"black and white|mask pixels of -1|^Only \d+ \w+ validate|^Nothing varies|^Each item is scored once|"
    r"^Scores are means over|so they choose nothing|^Too little of the validation split|^These heads diverged|"
    r"^The short side is|^The \d+ rows hold|is read with --model-args|trained with QuickGELU|only its last\.|"
    r"only its own pooled feature|is large beside its spread|is read without --columns|^The fraction "
)
_PRETRAINED_NOTE = re.compile(r"was pre-trained on \d+ items of")
# Only a published set's own layout has a name other than these.
_GENERAL_LAYOUTS = ("", "masks", "table", "classes", "groups", "domains")


def migrate_record(record: Stored) -> Stored:
    """Return the content of a `result.json` with all that today's has. `record` itself is changed."""
    record.setdefault("details", {})
    if record["format_version"] <= 1:
        record["findings"] = [finding.to_dict() for finding in _findings_of_format_1(record)]
    # Whatever its version says: 0.2.0 saved a format 1 record that it had opened as format 2, with the same gaps.
    _fill_gaps(record)
    return record


def migrate_outcomes(arrays: Arrays, record: Stored) -> Arrays:
    """Return the content of an `outcomes.npz` with all that today's has. `record` is its run's, already migrated."""
    arrays = dict(arrays)
    score_keys = [name.removeprefix("hits.") for name in arrays if name.startswith("hits.")]
    for key in score_keys:
        _add_default_rules(arrays, key)
        if record["details"]["interval_covers"] == "test_items":
            _add_draws_and_folds(arrays, key, record)
    _add_rows_of_items(arrays, record)
    return arrays


def migrate_dataset_facts(facts: Stored) -> Stored:
    """Return the facts of a Parquet export's card, a dataset saved to disk or `features.json`, in today's form."""
    if "findings" in facts:
        return facts
    findings = [_finding_of_note(str(note)).to_dict() for note in facts.get("notes", ())]
    is_published = facts.get("layout", "") not in _GENERAL_LAYOUTS
    return facts | {"findings": findings, "is_official": is_published or bool(facts.get("official_sizes"))}


def _findings_of_format_1(record: Stored) -> list[Finding]:
    findings = [_finding_of_note(str(note)) for note in record.get("notes", ())]
    details = record["details"]
    if record["protocol"].get("shots") or "folds" in details or "fractions" in details:
        message = (
            "This run's intervals for few-shot draws, fractions or folds cover the sampling of test items alone, "
            "so they are too narrow. Run it again with this release."
        )
        findings.append(caveat("narrow_interval", message))
    return findings


def _finding_of_note(note: str) -> Finding:
    if _PRETRAINED_NOTE.search(note):
        return caveat("pretrained_on_test", note)
    if note.startswith("no split found"):
        return info("seeded_split", note)
    if _INFO_NOTES.search(note):
        return info("stored_note", note)
    return caveat("stored_caveat", note)


def _fill_gaps(record: Stored) -> None:
    """Add the keys that format 1 may lack."""
    record["device"].setdefault("storage", "fp32")
    details = record["details"]
    # Before scores were described, every one was a fraction.
    details.setdefault("score_kinds", {key: Score.fraction(key).to_dict() for key in record["scores"]})
    details.setdefault("baseline", {})
    details.setdefault("interval_covers", "test_items")
    # Neither flag is known. With these values, a comparison points out another pooling, and not another resize.
    details.setdefault("default_pooling", False)
    details.setdefault("default_preprocessing", True)
    for test_set in details.get("test_sets", {}).values():
        test_set.setdefault("spread", None)
        test_set.setdefault("baseline", {})
    for fraction in details.get("fractions", ()):
        fraction.setdefault("draws", 1)  # its interval treats the labels as drawn once, whatever the seeds


def _add_default_rules(arrays: Arrays, key: str) -> None:
    """Add the fields of a score's statistics that came after it was stored."""
    for field in fields(ScoreStatistics):
        if field.default is not MISSING:
            arrays.setdefault(f"{field.name}.{key}", np.array(field.default))


def _add_draws_and_folds(arrays: Arrays, key: str, record: Stored) -> None:
    """Tell a score's statistics of the draws and folds that only the record stated, so that comparisons weigh them."""
    protocol = record["protocol"]
    details = record["details"]
    if "folds" in details:
        arrays[f"cross_validated.{key}"] = np.array(True)
    if not protocol.get("shots") or arrays[f"draws.{key}"]:
        return
    draws = int(protocol.get("seeds") or 0)
    # With several splits, the columns of one draw were not stored together.
    if draws > 0 and "splits" not in details and arrays[f"repeats.{key}"] % draws == 0:
        arrays[f"draws.{key}"] = np.array(draws)


def _add_rows_of_items(arrays: Arrays, record: Stored) -> None:
    """Add the arrays that give each test item's row in the statistics, where those rows can be told."""
    details = record["details"]
    if "splits" in details:
        item_count = sum(split["test_size"] for split in details["splits"])
        _add_rows(arrays, "items.unit_in_all_splits", list(record["scores"]), item_count)
    else:
        item_count = record["dataset"]["test_size"]
        _add_rows(arrays, "items.unit", list(record["scores"]), item_count, arrays.get("items.group"))
    for name, test_set in details.get("test_sets", {}).items():
        score_keys = [f"{name}/{key}" for key in test_set["scores"]]
        _add_rows(arrays, f"items.{name}/unit", score_keys, test_set["size"])


def _add_rows(
    arrays: Arrays, name: str, score_keys: list[str], item_count: int, group_names: np.ndarray | None = None
) -> None:
    """Add the array `name` if the statistics have a row for each group, in the order of their names, or each item."""
    row_counts = {len(arrays[f"hits.{key}"]) for key in score_keys if f"hits.{key}" in arrays}
    if name in arrays or len(row_counts) != 1:
        return
    [row_count] = row_counts
    if group_names is not None:
        distinct_names, group_numbers = np.unique(group_names, return_inverse=True)
        if len(distinct_names) == row_count:
            arrays[name] = group_numbers.ravel()
            return
    if item_count == row_count:
        arrays[name] = np.arange(row_count)
