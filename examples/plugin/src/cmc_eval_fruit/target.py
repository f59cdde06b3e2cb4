import numpy as np
from sklearn.metrics import accuracy_score, mean_absolute_error

import cmc_eval

STAGES = ("green", "turning", "ripe", "overripe")


class Ripeness(cmc_eval.Target):
    """Classes that are steps on a scale, so that a near miss is better than a far one."""

    name = "ripeness"
    kind = "class"
    column = "stage"
    names = STAGES
    scores = (
        cmc_eval.make_score("steps_off", mean_absolute_error, higher_is_better=False, bounds=(0, len(STAGES) - 1)),
        cmc_eval.make_score("right_stage", accuracy_score, unit="%"),
    )

    def parse(self, cell: str) -> int:
        if cell.lower() not in STAGES:
            raise ValueError(f"expected one of {', '.join(STAGES)}")
        return STAGES.index(cell.lower())

    def baseline(self, train: cmc_eval.Examples, examples: cmc_eval.Examples) -> np.ndarray:
        """The median stage is the constant that is fewest steps off."""
        logits = np.zeros((len(examples), len(STAGES)))
        logits[:, int(np.median(train.truth))] = 1
        return logits
