"""A record's scores on further test sets, without overlapping items and at fractions of the labels, as tables."""

from collections.abc import Mapping
from typing import Any

from cmc_eval.core.record import Record, score_kinds
from cmc_eval.core.sections import Table

FRACTIONS = "Fractions of the labels"


def extra_tables(result: Record) -> dict[str, Table]:
    """By title."""
    main, *others = score_kinds(result).values()
    kinds, tables = [main, *others[:2]], {}

    def shown(part: Mapping[str, Any]) -> list[str]:
        return [kind.show(part["scores"][kind.key], part["intervals"][kind.key]) for kind in kinds]

    def test_set_table(sets: Mapping[str, Any]) -> Table:
        rows = []
        for name, part in sets.items():
            size = f"{part['size']:,}" + (f", among {part['classes']} classes" if "classes" in part else "")
            rows.append([name, size, *shown(part), main.show(part.get("baseline", {}).get(main.key))])
        return Table(["test set", "items", *titles, "baseline"], rows)

    titles = [kind.title for kind in kinds]
    if rest := result.details.get("without_overlap"):
        tables["Test items that do not overlap with training"] = test_set_table({"without overlap": rest})
    if sets := result.details.get("test_sets"):
        tables["Further test sets"] = test_set_table(sets)
    if fractions := result.details.get("fractions"):
        rows = [
            [f"{100 * own['fraction']:g}%", f"{own['train_size']:,}", own["selected_layer"], *shown(own)]
            for own in fractions
        ]
        tables[FRACTIONS] = Table(["labels", "items", "layer", *titles], rows)
    return tables


def fractions_remark(result: Record) -> str:
    """What the fractions' intervals cover; empty where there are none."""
    fractions = result.details.get("fractions") or []
    if not any(any(point["intervals"].values()) for point in fractions):
        return ""
    if (draws := fractions[0].get("draws", 1)) > 1:
        return f"Each fraction is the mean of {draws} draws of the labels, and its interval covers those draws too."
    return (
        "A fraction's interval covers the sampling of the test set only. Other labels would give another score, which "
        "may lie outside it; --seeds 5 draws them five times."
    )
