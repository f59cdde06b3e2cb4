"""report.html: one file, with no script and nothing fetched."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jinja2

from cmc_eval.core.record import Record, score_kinds, telling_kinds
from cmc_eval.core.score import Score
from cmc_eval.core.sections import Section
from cmc_eval.report import summary
from cmc_eval.report.charts import as_svg, curve_figure, layer_figure
from cmc_eval.report.extra_scores import FRACTIONS, extra_tables, fractions_remark

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("cmc_eval.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_page(
    title: str,
    subtitle: str,
    sections: Sequence[Section],
    *,
    cards: Sequence[tuple[str, str, str]] = (),
    caveats: Sequence[str] = (),
    notes: Sequence[str] = (),
    facts: Sequence[tuple[str, str]] = (),
) -> str:
    """`cards` are (title, value, detail); `facts` close the page."""
    page = _TEMPLATES.get_template("page.html.jinja")
    return page.render(
        title=title, subtitle=subtitle, sections=sections, cards=cards, caveats=caveats, notes=notes, facts=facts
    )


def render_report(result: Record) -> str:
    record = result.to_dict()
    described = {key: record[key] for key in ("encoder", "dataset", "protocol", "device", "timings", "versions")}
    return render_page(
        summary.headline(result),
        summary.subtitle(result),
        [scores_section(result), *extra_sections(result), *result.sections],
        cards=[score_card(result, kind) for kind in telling_kinds(result).values()][:4],
        caveats=[finding.message for finding in result.caveats],
        notes=[finding.message for finding in result.findings if not finding.is_caveat],
        facts=list(_flattened(described)),
    )


def scores_section(result: Record) -> Section:
    table = summary.scores_table(result, telling_kinds(result))
    text = " ".join(summary.remarks(result, telling_kinds(result)))
    if len(result.layers) <= 1:
        return Section("Scores", text, table=table)
    chosen = f"The marked layer was selected {result.protocol.get('layer_choice', 'on validation')}."
    chart = as_svg(layer_figure(result))
    return Section("Scores by layer", f"{chosen} {text}", chart=chart, table=table)


def extra_sections(result: Record) -> list[Section]:
    charts = {}
    if fractions := result.details.get("fractions"):
        main = next(iter(score_kinds(result).values()))
        whole: dict[str, Any] = {"fraction": 1, "scores": result.scores, "intervals": result.intervals}
        points = [*fractions, whole][: len(fractions) + (fractions[-1]["fraction"] < 1)]
        scores = [(each["scores"][main.key], each["intervals"][main.key]) for each in points]
        shares = [each["fraction"] for each in points]
        figure = curve_figure(main, [f"{100 * share:g}%" for share in shares], scores, places=[*map(math.log, shares)])
        charts[FRACTIONS] = as_svg(figure)
    texts = {FRACTIONS: fractions_remark(result)}
    return [
        Section(title, texts.get(title, ""), charts.get(title), table) for title, table in extra_tables(result).items()
    ]


def score_card(result: Record, kind: Score) -> tuple[str, str, str]:
    interval = result.intervals[kind.key]
    bounds = "95%: {} to {}".format(*map(kind.show_bound, interval)) if interval else "no interval"
    among = summary.gallery(result, kind.key)
    value = kind.show(result.scores[kind.key]) + ("%" if kind.is_percent else f" {kind.unit}")
    return kind.label, value, f"{bounds}, " + (f"among {among}" if among else f"at {result.selected_layer}")


def _flattened(values: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and not prefix:
            yield from _flattened(value, f"{key}: ")
        elif value is not None:
            shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield prefix + key.replace("_", " "), shown
