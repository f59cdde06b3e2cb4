"""A record in words and tables, for the terminal and the report alike."""

from collections.abc import Mapping, Sequence

from tabulate import tabulate

from cmc_eval.core.record import Record, deciding_kind, primary_kinds, scored_split
from cmc_eval.core.record_parts import Scores, SeedSpread
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Table
from cmc_eval.report.coverage import fractions_coverage, interval_coverage
from cmc_eval.report.extra_scores import extra_tables
from cmc_eval.report.published import benchmark_sentences

_MOST_SCORES_IN_ONE_ROW = 3
_MOST_BASELINES = 4


def summary_text(record: Record) -> str:
    """Return the whole record as a terminal shows it."""
    kinds = primary_kinds(record)
    table = scores_table(record, kinds)
    lines = [printable(headline(record)), printable(subtitle(record)), "", table_text(table), ""]
    for title, extra_table in extra_tables(record).items():
        lines += [f"{title}:", table_text(extra_table), ""]

    closing_lines = []
    if table.marked_row is not None:
        closing_lines.append(f"* selected: {record.protocol['layer_choice']}.")
    closing_lines += remarks(record, kinds)
    if coverage := fractions_coverage(record):
        closing_lines.append(coverage)
    closing_lines += [f"Note: {finding.message}" for finding in record.infos]
    closing_lines += [f"CAVEAT: {finding.message}" for finding in record.caveats]
    return "\n".join([*lines, *map(printable, closing_lines)])


def printable(text: object) -> str:
    """Return the text with its control characters spelt out. Users' names may hold some, and a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def table_text(table: Table) -> str:
    """Return the table in aligned columns, with a star before its marked row."""
    cells = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    header, *rows = tabulate(cells, tablefmt="plain", disable_numparse=True).splitlines()
    lines = [f"  {header}"]
    for index, row in enumerate(rows):
        lines.append(f"* {row}" if index == table.marked_row else f"  {row}")
    return "\n".join(lines)


def encoder_name(record: Record) -> str:
    """Return the encoder's id, with the checkpoint that was loaded into it."""
    name = str(record.encoder["id"])
    if checkpoint := record.encoder.get("checkpoint"):
        name += f" with {checkpoint['file']}"
    return name


def headline(record: Record) -> str:
    text = f"{encoder_name(record)} on {record.dataset['name']}"
    if record.dataset["partial"]:
        text += " (partial copy)"
    return text


def subtitle(record: Record) -> str:
    train_size = record.dataset["train_size"]
    test_size = record.dataset["test_size"]
    items = "bags" if record.protocol.get("bags") else "items"
    if "folds" in record.protocol:
        sizes = f"{test_size:,} {items} in {record.protocol['folds']} folds"
    elif train_size:
        sizes = f"{train_size:,} train and {test_size:,} {scored_split(record)} {items}"
    else:
        sizes = f"{test_size:,} {scored_split(record)} items"
    return f"{record.task}, {record.protocol['name']} protocol, {sizes}"


def gallery_size(record: Record, key: str) -> str:
    """Return what a retrieval score searched through, such as "500 captions". It is empty for other scores."""
    gallery = record.details.get("galleries", {}).get(key)
    return f"{gallery['size']:,} {gallery['of']}" if gallery else ""


def selected_layer_index(record: Record) -> int | None:
    """Return the place of the selected layer among the record's layers, or None if it is not one of them."""
    names = [layer["name"] for layer in record.layers]
    return names.index(record.selected_layer) if record.selected_layer in names else None


def scores_table(record: Record, kinds: Mapping[str, Score]) -> Table:
    """Return a row for each layer; or, with no layers to choose among and many scores, a row for each score."""
    if len(record.layers) <= 1 and len(kinds) > _MOST_SCORES_IN_ONE_ROW:
        return _table_by_score(record, list(kinds.values()))
    return _table_by_layer(record, list(kinds.values()))


def remarks(record: Record, kinds: Mapping[str, Score]) -> list[str]:
    """Return the sentences that a reader of these scores needs: on the intervals, the baseline and the spread."""
    all_in_percent = all(kind.is_percent for kind in kinds.values())
    coverage = interval_coverage(record)
    on_intervals = f"The 95% intervals cover {coverage}." if coverage else "No intervals are given."
    sentences = [f"Scores are in percent. {on_intervals}" if all_in_percent else on_intervals]
    if record.details["baseline"]:
        sentences.append(_baseline_sentence(record.details["baseline"], kinds, all_in_percent))
    if "positive" in record.protocol:
        sentences.append(f"The positive class is {record.protocol['positive']!r}.")
    calibration = record.details.get("calibration")
    if calibration and "folds" not in record.protocol:  # each fold has its own
        fitted = " and ".join(f"a {name} of {value:.4g}" for name, value in calibration.items())
        sentences.append(f"Validation gives {fitted}.")
    if record.spread and any(record.spread["std"].values()):
        sentences.append(_spread_sentence(record.spread, kinds))
    return sentences + benchmark_sentences(record)


def _table_by_score(record: Record, kinds: Sequence[Score]) -> Table:
    has_galleries = "galleries" in record.details
    header = ["score", "test, %" if all(kind.is_percent for kind in kinds) else "test"]
    if has_galleries:
        header.append("among")
    rows = []
    for kind, title in zip(kinds, _score_titles(kinds), strict=True):
        row = [title, kind.show(record.scores[kind.key], record.intervals[kind.key])]
        if has_galleries:
            row.append(gallery_size(record, kind.key))
        rows.append(row)
    return Table(header, rows)


def _table_by_layer(record: Record, kinds: Sequence[Score]) -> Table:
    has_validation = any(layer["validation"] for layer in record.layers)
    deciding = deciding_kind(record)
    header = ["layer"]
    if has_validation:
        header.append(f"validation {deciding.label}")
    header += [*_score_titles(kinds), "chosen"]

    rows = []
    for layer in record.layers:
        row = [layer["name"]]
        if has_validation:
            row.append(deciding.show(layer["validation"].get(deciding.key)))
        for kind in kinds:
            row.append(kind.show(layer["test"].get(kind.key), layer["intervals"].get(kind.key)))
        row.append(_params_in_words(layer["chosen"]))
        rows.append(row)
    return Table(header, rows, marked_row=selected_layer_index(record))


def _score_titles(kinds: Sequence[Score]) -> list[str]:
    """Return each score's title. Percent is named in it unless all are in percent, which a remark then says."""
    if all(kind.is_percent for kind in kinds):
        return [kind.title for kind in kinds]
    return [f"{kind.title}, %" if kind.is_percent else kind.title for kind in kinds]


def _params_in_words(params: Mapping[str, object]) -> str:
    return ", ".join(f"{name.replace('_', ' ').replace('l2', 'L2')} {value}" for name, value in params.items())


def _baseline_sentence(baseline: Scores, kinds: Mapping[str, Score], all_in_percent: bool) -> str:
    shown_keys = [key for key in baseline if key in kinds][:_MOST_BASELINES]
    parts = []
    for key in shown_keys:
        kind = kinds[key]
        part = f"{kind.label} {kind.show(baseline[key])}"
        if kind.is_percent and not all_in_percent:
            part += "%"
        parts.append(part)
    return f"The best constant answer gives {', '.join(parts)}."


def _spread_sentence(spread: SeedSpread, kinds: Mapping[str, Score]) -> str:
    parts = []
    for key, kind in kinds.items():
        parts.append(f"{kind.label} {kind.show(spread['mean'][key])} ± {kind.show(spread['std'][key])}")
    return f"Mean ± standard deviation over {len(spread['runs'])} {spread['over']}: {', '.join(parts)}."
