import math

import numpy as np

from cmc_eval.core.score import Score
from cmc_eval.core.statistics import ScoreStatistics
from cmc_eval.data.examples import Examples
from cmc_eval.targets.base import Outcome, Target


class Grades(Target):
    """Labels that are steps on a scale, so that a near miss is better than a far one."""

    task = "grading"
    scores = (Score("mae", "MAE", "grades", higher_is_better=False, bounds=(0, math.inf)),)

    def read(self, split):
        return Examples(split, np.arange(len(split.dataset)), np.array(split.dataset["label"], float))

    def judge(self, examples, prediction, taught):
        return Outcome(
            {"mae": ScoreStatistics.of_items(np.abs(prediction - examples.truth))}, {"prediction": prediction}
        )

    def baseline(self, taught, examples):
        return np.full(len(examples), np.median(taught.truth))
