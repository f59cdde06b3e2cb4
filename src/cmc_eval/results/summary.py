"""A Result in words and tables, for the terminal and the report alike."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cmc_eval.results.sections import Table

if TYPE_CHECKING:
    from cmc_eval.results.record import Result

_TITLES = {
    "mean_iou": "mIoU",
    "mean_iou_present": "mIoU (present classes)",
    "clip_diagonal_accuracy": "diagonal accuracy",
}


def score_title(key: str) -> str:
    key = re.sub(r"^top(\d+)_accuracy$", r"top-\1", _TITLES.get(key, key))
    return key.replace("_recall_at_", " R@").replace("_", " ")


def percent(value: float | None, interval: Sequence[float] | None = None) -> str:
    if value is None:
        return "-"
    return f"{100 * value:.2f}" + (f" [{100 * interval[0]:.1f}, {100 * interval[1]:.1f}]" if interval else "")


def printable(text: object) -> str:
    """Users' names may hold control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def headline(result: "Result") -> str:
    checkpoint = result.encoder.get("checkpoint")
    encoder = result.encoder["id"] + (f" with {checkpoint['file']}" if checkpoint else "")
    return f"{encoder} on {result.dataset['name']}" + (" (partial copy)" if result.dataset["partial"] else "")


def subtitle(result: "Result") -> str:
    dataset = result.dataset
    sizes = (
        f"{dataset['train_size']:,} train and " * bool(dataset["train_size"]) + f"{dataset['test_size']:,} test items"
    )
    return f"{result.task}, {result.protocol['name']} protocol, {sizes}"


def gallery(result: "Result", key: str) -> str:
    """What a retrieval score searched through, such as "500 captions"; empty for other scores."""
    found = result.details.get("galleries", {}).get(key)
    return f"{found['size']:,} {found['of']}" if found else ""


def scores_table(result: "Result") -> Table:
    """A row per layer; or, where there are no layers to choose among and many scores, a row per score."""
    keys = list(result.scores)
    if len(result.layers) <= 1 and len(keys) > 3:
        rows = [[score_title(key), percent(result.scores[key], result.intervals.get(key))] for key in keys]
        if "galleries" not in result.details:
            return Table(["score", "test, %"], rows)
        return Table(
            ["score", "test, %", "among"], [[*row, gallery(result, key)] for row, key in zip(rows, keys, strict=True)]
        )
    validated = any(layer["validation"] for layer in result.layers)
    header = ["layer", *[f"validation {score_title(keys[0])}"] * validated, *map(score_title, keys), "chosen"]
    rows = [
        [
            layer["name"],
            *[percent(layer["validation"].get(keys[0]))] * validated,
            *(percent(layer["test"].get(key), layer.get("intervals", {}).get(key)) for key in keys),
            _settings(layer.get("chosen", {})),
        ]
        for layer in result.layers
    ]
    names = [layer["name"] for layer in result.layers]
    return Table(header, rows, names.index(result.selected_layer) if result.selected_layer in names else None)


def remarks(result: "Result") -> list[str]:
    """What a reader of the scores must know."""
    said = ["Scores are in percent. The 95% intervals cover the sampling of the test set only."]
    if spread := result.spread:
        parts = [
            f"{score_title(key)} {percent(mean)} ± {percent(spread['std'][key])}"
            for key, mean in spread["mean"].items()
        ]
        said.append(f"Mean ± standard deviation over {len(spread['runs'])} {spread['over']}: {', '.join(parts)}.")
    return said


def table_text(table: Table) -> str:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        ("* " if index - 1 == table.marked_row else "  ") + "  ".join(map(str.ljust, row, widths)).rstrip()
        for index, row in enumerate(rows)
    ]
    return "\n".join(lines)


def summary_text(result: "Result") -> str:
    table = scores_table(result)
    selected = (
        [] if table.marked_row is None else [f"* selected: {result.protocol.get('layer_choice', 'on validation')}."]
    )
    closing = [*selected, *remarks(result), *(f"Note: {note}" for note in result.notes)]
    return "\n".join(
        [printable(headline(result)), subtitle(result), "", table_text(table), "", *map(printable, closing)]
    )


def _settings(chosen: dict[str, Any]) -> str:
    return ", ".join(f"{key.replace('_', ' ').replace('l2', 'L2')} {value}" for key, value in chosen.items())
