"""preview: how `probe` would read a dataset, with no encoder."""

from dataclasses import dataclass
from typing import Any, Unpack

import datasets
import numpy as np

from cmc_eval.core.options.groups import ProbeOptions
from cmc_eval.core.options.pixels import PIXEL_OPTIONS
from cmc_eval.core.sections import Picture, thumbnail
from cmc_eval.data.content import name_of_row, undecoded
from cmc_eval.data.facts import picture_of
from cmc_eval.data.load import DatasetSource
from cmc_eval.engine.folds import plan_fits
from cmc_eval.engine.run import prepare_run
from cmc_eval.findings import Finding, collecting

# These are spent once a dataset is read.
READING_OPTIONS = (
    *("config", "data_dir", "dataset_revision", "columns", "layout", "group_pattern", "transform"),
    *PIXEL_OPTIONS,
)


@dataclass(frozen=True)
class Preview:
    """A dataset as a run reads it.

    Attributes:
        data: Its splits, with the standard columns. `probe(encoder, data, **options)` runs on them.
        options: Those that were given, less the ones that only said how to read it.
        task: What would be predicted, as the record's `task` names it.
        names: The classes, tags or numbers.
        summary: The line with which a run begins.
        findings: What was found while it was read.
    """

    data: datasets.DatasetDict
    options: dict[str, Any]
    task: str
    names: list[str]
    summary: str
    findings: list[Finding]

    def samples(self, count: int = 6, side: int = 96) -> list[Picture]:
        """Return small pictures of a few training images, evenly spread, with their names."""
        rows = undecoded(self.data.get("train") or next(iter(self.data.values())))
        pictures = []
        for row in np.unique(len(rows) * np.arange(count) // count).tolist():
            pictures.append(Picture(thumbnail(picture_of(rows[row], rows), side), [name_of_row(rows, row)]))
        return pictures

    def check_splits(self) -> list[Finding]:
        """Make the splits as the run would, and return their findings. Too little data to test or tune on is refused.

        This looks for copies, and so reads every image.
        """
        run = prepare_run("probe", "", self.data, self.options)
        with collecting([]) as findings:
            plan_fits(run)
        return findings


def preview(dataset: DatasetSource, **options: Unpack[ProbeOptions]) -> Preview:
    """Read a dataset as `probe` would with these options, and stop before the encoder is loaded."""
    run = prepare_run("probe", "", dataset, options)
    later_options = {name: value for name, value in options.items() if name not in READING_OPTIONS}
    return Preview(
        run.data.datasets[0], later_options, run.target.task, list(run.target.names), run.summary, run.findings
    )
