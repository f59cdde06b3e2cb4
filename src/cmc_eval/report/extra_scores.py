"""A record's scores on further test sets, without overlapping items and at fractions of the labels, as tables."""

from collections.abc import Mapping, Sequence

from cmc_eval.core.record import Record, score_kinds
from cmc_eval.core.record_parts import FractionResult, TestSetResult
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Table

FRACTIONS_TITLE = "Fractions of the labels"
_MOST_SCORES = 3


def extra_tables(record: Record) -> dict[str, Table]:
    """Return the tables that the record has scores for, by title."""
    details = record.details
    kinds = list(score_kinds(record).values())[:_MOST_SCORES]
    tables = {}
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
    return [kind.show(result["scores"][kind.key], result["intervals"][kind.key]) for kind in kinds]
