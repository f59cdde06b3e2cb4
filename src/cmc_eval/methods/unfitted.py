"""Nothing is fitted: the target scores each layer's features as they are."""

from operator import itemgetter

from cmc_eval.core.options.groups import Options
from cmc_eval.core.options.option import refuse
from cmc_eval.core.record_parts import Params
from cmc_eval.methods.base import AnyMethod
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import TrainingSet
from cmc_eval.targets.base import AnyTarget


class Unfitted(AnyMethod):
    name = "rankme"
    trains = False

    def fit(self, train: TrainingSet, selection: Selection) -> None:
        for layer in train.layers:
            selection.offer(Candidate(layer, {}, itemgetter(layer)))

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        return {"layer_choice": "as the deepest"}


class NeighbourSearch(Unfitted):
    name = "neighbors"

    def __init__(self, target: AnyTarget, options: Options) -> None:
        super().__init__(target, options)
        refuse(options, ["seeds"], "to --protocol neighbors, in which nothing is drawn")
