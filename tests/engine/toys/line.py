from sklearn.linear_model import Ridge

from cmc_eval.methods.base import Candidate, Method


class Line(Method):
    name = "line"

    def propose(self, plan, ballot):
        for layer in self.layers:
            for alpha in (1e6, 1.0):
                fit = Ridge(alpha).fit(plan.fitting.features(layer)[:], plan.fitting.truth)
                ballot.offer(Candidate(layer, {"alpha": alpha}, predictor(fit, layer)))


def predictor(fit, layer):
    return lambda examples: fit.predict(examples.features(layer)[:])
