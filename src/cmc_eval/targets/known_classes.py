"""What retrieval and clustering share: the test items' classes only judge how their features lie."""

from collections.abc import Mapping

import numpy as np
import torch

from cmc_eval.core.options.groups import Options
from cmc_eval.core.options.option import refuse
from cmc_eval.core.record_parts import Params
from cmc_eval.data.examples import Examples, Split
from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.labels import column_values
from cmc_eval.errors import InputError
from cmc_eval.features.float32 import refuse_lost_variation
from cmc_eval.features.rows import Features
from cmc_eval.targets.base import Outcome, Prediction, Target


class KnownClassesTarget(Target[Prediction]):
    def __init__(self, dataset: DatasetFacts, options: Options) -> None:
        idle_options = ("shots", "fractions", "folds", "test_sets", "overlap", "select", "clips")
        refuse(options, idle_options, f"to {self.task}, which scores the test items alone")
        self.names = dataset.class_names
        super().__init__(dataset, options)

    def read(self, split: Split) -> Examples:
        return split.all_rows(column_values(split.dataset, "label").to_numpy().astype(np.int64))

    def check(self, train: Examples, test: Examples) -> None:
        if len(np.unique(test.truth)) < 2:
            raise InputError(f"{test.split.name} has one class only, so any features would score alike. Add another.")

    def in_words(self) -> None:
        return None

    def describe(self, test: Examples, outcome: Outcome) -> Mapping[str, Params]:
        return {"dataset": {"classes": len(self.names)}, "details": {"class_names": list(self.names)}}


def unit_vectors_of(features: Features) -> torch.Tensor:
    """Return them in float64, in which features that share a large mean still differ."""
    refuse_lost_variation(features)
    return torch.nn.functional.normalize(torch.tensor(np.asarray(features[:], np.float64)), eps=1e-300)
