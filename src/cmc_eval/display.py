"""The parts of a report, for a target's own sections and for other pages. All their text is shown as text."""

from cmc_eval.core.sections import Picture, Section, Table, thumbnail
from cmc_eval.files.palette import class_colours, depth_colours
from cmc_eval.report.charts import as_svg
from cmc_eval.report.page import further_sections, score_card, scores_section

__all__ = [
    "Picture",
    "Section",
    "Table",
    "as_svg",
    "class_colours",
    "depth_colours",
    "further_sections",
    "score_card",
    "scores_section",
    "thumbnail",
]
