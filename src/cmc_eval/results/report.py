"""report.html: one file, with no script and nothing fetched."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jinja2

from cmc_eval.results import summary
from cmc_eval.results.charts import as_svg, layer_figure
from cmc_eval.results.sections import Section, Table

if TYPE_CHECKING:
    from cmc_eval.results.record import Result

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("cmc_eval.results"),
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
    notes: Sequence[str] = (),
    facts: Sequence[tuple[str, str]] = (),
) -> str:
    """`cards` are (title, value, detail); `facts` close the page."""
    page = _TEMPLATES.get_template("page.html.jinja")
    return page.render(title=title, subtitle=subtitle, sections=sections, cards=cards, notes=notes, facts=facts)


def render_report(result: "Result") -> str:
    cards = [
        (summary.score_title(key), f"{summary.percent(value)}%", _card_detail(result, key))
        for key, value in list(result.scores.items())[:4]
    ]
    record = result.to_dict()
    described = {key: record[key] for key in ("encoder", "dataset", "protocol", "device", "timings", "versions")}
    return render_page(
        summary.headline(result),
        summary.subtitle(result),
        [scores_section(result), *result.sections],
        cards=cards,
        notes=result.notes,
        facts=list(_flattened(described)),
    )


def scores_section(result: "Result") -> Section:
    table: Table = summary.scores_table(result)
    text = " ".join(summary.remarks(result))
    if len(result.layers) <= 1:
        return Section("Scores", text, table=table)
    chosen = f"The marked layer was selected {result.protocol.get('layer_choice', 'on validation')}."
    chart = as_svg(layer_figure(result.layers, result.selected_layer))
    return Section("Scores by layer", f"{chosen} {text}", chart=chart, table=table)


def _card_detail(result: "Result", key: str) -> str:
    low, high = result.intervals[key]
    among = summary.gallery(result, key)
    return f"95%: {100 * low:.1f} to {100 * high:.1f}, " + (
        f"among {among}" if among else f"at {result.selected_layer}"
    )


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and not prefix:
            yield from _flattened(value, f"{key}: ")
        elif value is not None:
            yield (
                prefix + key.replace("_", " "),
                value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
            )
