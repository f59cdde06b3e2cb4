"""A record in words and tables, for the terminal and the report alike."""

from collections.abc import Mapping

from tabulate import tabulate

from cmc_eval.core.record import Record, deciding_kind, score_kinds
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Table
from cmc_eval.report.coverage import interval_coverage
from cmc_eval.report.extra_scores import extra_tables, fractions_remark


def printable(text: object) -> str:
    """Users' names may hold control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def headline(result: Record) -> str:
    checkpoint = result.encoder.get("checkpoint")
    encoder = result.encoder["id"] + (f" with {checkpoint['file']}" if checkpoint else "")
    return f"{encoder} on {result.dataset['name']}" + (" (partial copy)" if result.dataset["partial"] else "")


def scored_split(result: Record) -> str:
    """Where nothing is trained, any split may be scored."""
    return str(result.protocol.get("split", "test"))


def subtitle(result: Record) -> str:
    train, test = result.dataset["train_size"], result.dataset["test_size"]
    sizes = f"{train:,} train and " * bool(train) + f"{test:,} {scored_split(result)} items"
    sizes = f"{test:,} items in {result.protocol['folds']} folds" if "folds" in result.protocol else sizes
    return f"{result.task}, {result.protocol['name']} protocol, {sizes}"


def gallery(result: Record, key: str) -> str:
    """What a retrieval score searched through, such as "500 captions"; empty for other scores."""
    found = result.details.get("galleries", {}).get(key)
    return f"{found['size']:,} {found['of']}" if found else ""


def scores_table(result: Record, shown: Mapping[str, Score]) -> Table:
    """A row per layer; or, where there are no layers to choose among and many scores, a row per score."""
    kinds = list(shown.values())
    is_mixed = not all(kind.is_percent for kind in kinds)
    titles = {kind: kind.title + ", %" * (is_mixed and kind.is_percent) for kind in kinds}
    if len(result.layers) <= 1 and len(kinds) > 3:
        among = "galleries" in result.details
        rows = [
            [titles[kind], kind.show(result.scores[kind.key], result.intervals.get(kind.key))]
            + [gallery(result, kind.key)] * among
            for kind in kinds
        ]
        return Table(["score", "test" + ", %" * all(kind.is_percent for kind in kinds), *["among"] * among], rows)
    validated, main = any(layer["validation"] for layer in result.layers), deciding_kind(result)
    header = ["layer", *[f"validation {main.label}"] * validated, *titles.values(), "chosen"]
    rows = [
        [
            layer["name"],
            *[main.show(layer["validation"].get(main.key))] * validated,
            *(kind.show(layer["test"].get(kind.key), layer.get("intervals", {}).get(kind.key)) for kind in kinds),
            _settings(layer.get("chosen", {})),
        ]
        for layer in result.layers
    ]
    names = [layer["name"] for layer in result.layers]
    return Table(header, rows, names.index(result.selected_layer) if result.selected_layer in names else None)


def remarks(result: Record, kinds: Mapping[str, Score]) -> list[str]:
    """What a reader of the scores must know."""
    spread = result.spread
    units = "Scores are in percent. " * all(kind.is_percent for kind in kinds.values())
    coverage = interval_coverage(result)
    said = [units + (f"The 95% intervals cover {coverage}." if coverage else "No intervals are given.")]
    if baseline := result.details.get("baseline"):
        parts = [
            f"{kinds[key].label} {kinds[key].show(value)}" + "%" * (kinds[key].is_percent and not units)
            for key, value in [each for each in baseline.items() if each[0] in kinds][:4]
        ]
        said.append(f"The best constant answer gives {', '.join(parts)}.")
    if spread and any(spread["std"].values()):
        parts = [
            f"{kind.label} {kind.show(spread['mean'][key])} ± {kind.show(spread['std'][key])}"
            for key, kind in kinds.items()
        ]
        said.append(f"Mean ± standard deviation over {len(spread['runs'])} {spread['over']}: {', '.join(parts)}.")
    return said


def table_text(table: Table) -> str:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    lines = tabulate(rows, tablefmt="plain", disable_numparse=True).splitlines()
    return "\n".join(("* " if index == table.marked_row else "  ") + line for index, line in enumerate(lines, -1))


def summary_text(result: Record) -> str:
    table = scores_table(result, score_kinds(result))
    choice = result.protocol.get("layer_choice", "on validation")
    selected = [f"* selected: {choice}."] * (table.marked_row is not None)
    extras = []
    for title, extra in extra_tables(result).items():
        extras += [f"{title}:", table_text(extra), ""]
    closing = [*selected, *remarks(result, score_kinds(result))]
    if remark := fractions_remark(result):
        closing.append(remark)
    closing += [f"Note: {finding.message}" for finding in result.findings if not finding.is_caveat]
    closing += [f"CAVEAT: {finding.message}" for finding in result.caveats]
    return "\n".join(
        [printable(headline(result)), subtitle(result), "", table_text(table), "", *extras, *map(printable, closing)]
    )


def _settings(chosen: Mapping[str, object]) -> str:
    return ", ".join(f"{key.replace('_', ' ').replace('l2', 'L2')} {value}" for key, value in chosen.items())
