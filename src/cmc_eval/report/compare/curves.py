"""The curves that compared runs have: over layers, over fractions of the labels, and over a sweep's checkpoints."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cmc_eval.core.score import Score
from cmc_eval.report.compare.footnotes import Footnote, footnotes_of, marks_of, with_marks
from cmc_eval.report.compare.runs import ComparedRun, MeasuredScore
from cmc_eval.report.extra_scores import fraction_label
from cmc_eval.report.run_folder import folders_of_sweep, selected_of_sweep


class Curve(NamedTuple):
    label: str
    points: dict[str, MeasuredScore]  # by the name of their step
    selected: str | None = None


class Panel(NamedTuple):
    """Curves over the same steps."""

    title: str
    kind: Score
    step_name: str
    steps: dict[str, float]  # where each lies along the axis
    curves: list[Curve]


def curve_panels(runs: Sequence[ComparedRun], kinds: Mapping[str, Score]) -> list[Panel]:
    """Each test set is drawn by the first of `kinds` that its runs have. A label has the marks of its run's caveats."""
    footnotes = footnotes_of(runs)
    by_contest = defaultdict(list)
    for run in runs:
        key = next((key for key in (run.main_key, *kinds) if key in kinds and key in run.scores), None)
        if key is not None:
            by_contest[run.contest, key].append(run.named(with_marks(run.name, marks_of([run], footnotes))))
    panels = []
    for (_, key), rivals in by_contest.items():
        panels += [
            *_layer_panels(rivals, key),
            *_fraction_panels(rivals, key),
            *_checkpoint_panels(rivals, key, footnotes),
        ]
    return panels


def _layer_panels(runs: Sequence[ComparedRun], key: str) -> list[Panel]:
    """Networks whose layers have other names get a panel each, as no one axis could name both."""
    curves_by_layers = defaultdict(list)
    for run in runs:
        if len(run.layer_names) > 1 and key in run.curves:
            points = dict(zip(run.layer_names, run.curves[key], strict=True))
            curves_by_layers[tuple(run.layer_names)].append(Curve(run.name, points, run.layer))
    title, kind = f"By layer on {runs[0].dataset}", runs[0].scores[key].kind
    return [Panel(title, kind, "layer", _evenly(layers), curves) for layers, curves in curves_by_layers.items()]


def _fraction_panels(runs: Sequence[ComparedRun], key: str) -> list[Panel]:
    curves = []
    fractions: set[float] = set()
    for run in runs:
        points = {fraction: scores[key] for fraction, scores in run.by_fraction.items() if key in scores}
        if points:
            points.setdefault(1.0, run.scores[key])
            fractions.update(points)
            curves.append(Curve(run.name, {fraction_label(fraction): points[fraction] for fraction in sorted(points)}))
    steps = {fraction_label(fraction): math.log(fraction) for fraction in sorted(fractions)}
    title = f"By share of the labels on {runs[0].dataset}"
    return [Panel(title, runs[0].scores[key].kind, "share of the labels", steps, curves)] if curves else []


def _checkpoint_panels(runs: Sequence[ComparedRun], key: str, footnotes: Sequence[Footnote]) -> list[Panel]:
    runs_by_sweep: dict[Path, dict[str, ComparedRun]] = defaultdict(dict)
    for run in runs:
        if run.record.folder is not None:
            folder = run.record.folder.resolve()
            runs_by_sweep[folder.parent][folder.name] = run

    curves_by_steps = defaultdict(list)
    for sweep, by_name in runs_by_sweep.items():
        names = tuple(folder.name for folder in folders_of_sweep(sweep) if folder.name in by_name)
        if len(names) > 1:
            label = with_marks(sweep.name, marks_of([by_name[name] for name in names], footnotes))
            points = {name: by_name[name].scores[key] for name in names}
            curves_by_steps[names].append(Curve(label, points, selected_of_sweep(sweep)))
    title, kind = f"By checkpoint on {runs[0].dataset}", runs[0].scores[key].kind
    return [Panel(title, kind, "checkpoint", _evenly(names), curves) for names, curves in curves_by_steps.items()]


def _evenly(names: Sequence[str]) -> dict[str, float]:
    return {name: position for position, name in enumerate(names)}
