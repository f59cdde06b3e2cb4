"""A record's secondary scores, and those on further test sets without overlap and at fractions of the labels."""

from collections.abc import Mapping, Sequence

from cmc_eval.core.record import Record, informative_kinds, primary_kinds, scored_split
from cmc_eval.core.record_parts import FractionResult, TestSetResult
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Table

FRACTIONS_TITLE = "Fractions of the labels"
_MOST_SCORES = 3


def extra_tables(record: Record) -> dict[str, Table]:
    """Return the tables that the record has scores for, by title."""
    details = record.details
    kinds = list(primary_kinds(record).values())[:_MOST_SCORES]
    tables = {}
    secondary_kinds = [kind for kind in informative_kinds(record).values() if kind.secondary]
    if secondary_kinds:
        tables["Further scores"] = _secondary_table(record, secondary_kinds)
    if details.get("without_overlap"):
        test_sets = {"without overlap": details["without_overlap"]}
        tables["Test items that do not overlap with training"] = _test_sets_table(test_sets, kinds)
    if details.get("test_sets"):
        tables["Further test sets"] = _test_sets_table(details["test_sets"], kinds)
    if details.get("fractions"):
        tables[FRACTIONS_TITLE] = _fractions_table(details["fractions"], kinds)
    return tables


def fraction_label(fraction: float) -> str:
    return f"{100 * fraction:g}%"


def _secondary_table(record: Record, kinds: Sequence[Score]) -> Table:
    rows = []
    for kind in kinds:
        title = f"{kind.title}, %" if kind.is_percent else kind.title
        rows.append([title, kind.show(record.scores[kind.key], record.intervals[kind.key])])
    return Table(["score", scored_split(record)], rows)


def _test_sets_table(test_sets: Mapping[str, TestSetResult], kinds: Sequence[Score]) -> Table:
    main = kinds[0]
    rows = []
    for name, test_set in test_sets.items():
        size = f"{test_set['size']:,}"
        if "classes" in test_set:
            size += f", among {test_set['classes']} classes"
        baseline = main.show(test_set["baseline"].get(main.key))
        rows.append([name, size, *_score_cells(test_set, kinds), baseline])
    return Table(["test set", "items", *(kind.title for kind in kinds), "baseline"], rows)


def _fractions_table(fractions: Sequence[FractionResult], kinds: Sequence[Score]) -> Table:
    rows = []
    for fraction in fractions:
        label = fraction_label(fraction["fraction"])
        rows.append([label, f"{fraction['train_size']:,}", fraction["selected_layer"], *_score_cells(fraction, kinds)])
    return Table(["labels", "items", "layer", *(kind.title for kind in kinds)], rows)


def _score_cells(result: TestSetResult | FractionResult, kinds: Sequence[Score]) -> list[str]:
    return [kind.show(result["scores"].get(kind.key), result["intervals"].get(kind.key)) for kind in kinds]
