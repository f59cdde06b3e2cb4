"""report.html: one file, with nothing fetched. Only a table that can be sorted brings a script."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence

import jinja2

from cmc_eval.core.record import Record, main_kind, primary_kinds, score_kinds
from cmc_eval.core.sections import Section
from cmc_eval.report import summary
from cmc_eval.report.charts import as_svg, fractions_figure, layer_figure
from cmc_eval.report.coverage import fractions_coverage
from cmc_eval.report.extra_scores import FRACTIONS_TITLE, extra_tables

_MOST_CARDS = 4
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
    """Return an HTML page. `cards` are (title, value, detail) and open it; `facts` are (name, value) and close it."""
    page = _TEMPLATES.get_template("page.html.jinja")
    is_sortable = any(section.table and section.table.sort_keys for section in sections)
    script = _TEMPLATES.get_template("sortable.js").render() if is_sortable else ""
    return page.render(
        title=title,
        subtitle=subtitle,
        sections=sections,
        cards=cards,
        caveats=caveats,
        notes=notes,
        facts=facts,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),  # no other script may run
    )


def render_report(record: Record) -> str:
    """Return the HTML page of one run."""
    card_kinds = list(primary_kinds(record).values())[:_MOST_CARDS]
    return render_page(
        summary.headline(record),
        summary.subtitle(record),
        [scores_section(record), *further_sections(record), *record.sections],
        cards=[score_card(record, kind.key) for kind in card_kinds],
        caveats=[finding.message for finding in record.caveats],
        notes=[finding.message for finding in record.infos],
        facts=_facts(record),
    )


def scores_section(record: Record) -> Section:
    """Return the table of the run's scores, with their curve if it has several layers."""
    kinds = primary_kinds(record)
    table = summary.scores_table(record, kinds)
    remarks = " ".join(summary.remarks(record, kinds))
    if len(record.layers) <= 1:
        return Section("Scores", remarks, table=table)
    text = f"The marked layer was selected {record.protocol['layer_choice']}. {remarks}"
    return Section("Scores by layer", text, chart=as_svg(layer_figure(record)), table=table)


def score_card(record: Record, key: str | None = None) -> tuple[str, str, str]:
    """Return a score's label, its value with its unit, and a line with its interval. The default is the main score."""
    kind = main_kind(record) if key is None else score_kinds(record)[key]
    value = kind.show(record.scores[kind.key])
    if kind.is_percent:
        value += "%"
    elif kind.unit:
        value += f" {kind.unit}"

    interval = record.intervals[kind.key]
    if interval:
        low, high = interval
        detail = f"95%: {kind.show_bound(low)} to {kind.show_bound(high)}"
    else:
        detail = "no interval"
    gallery = summary.gallery_size(record, kind.key)
    detail += f", among {gallery}" if gallery else f", at {record.selected_layer}"
    return kind.label, value, detail


def further_sections(record: Record) -> list[Section]:
    """Return the run's secondary scores, such as macro F1, and those on further test sets and fractions."""
    sections = []
    for title, table in extra_tables(record).items():
        if title == FRACTIONS_TITLE:
            chart = as_svg(fractions_figure(record))
            sections.append(Section(title, fractions_coverage(record), chart=chart, table=table))
        else:
            sections.append(Section(title, table=table))
    return sections


def _facts(record: Record) -> list[tuple[str, str]]:
    """Return the name and the value of all that the record says of how the run was made."""
    parts: dict[str, Mapping[str, object]] = {
        "encoder": record.encoder,
        "dataset": record.dataset,
        "protocol": record.protocol,
        "device": record.device,
        "timings": record.timings,
        "versions": record.versions,
    }
    facts = []
    for part_name, part in parts.items():
        for key, value in part.items():
            if value is None:
                continue
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            facts.append((f"{part_name}: {key.replace('_', ' ')}", text))
    return facts
