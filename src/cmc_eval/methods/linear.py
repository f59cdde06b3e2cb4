"""What the linear methods share: their heads are `LinearFit`s, and they save a `LinearProbe`."""

from typing import TYPE_CHECKING

import numpy as np

from cmc_eval.methods.base import Method
from cmc_eval.methods.feature_request import FeatureRequest
from cmc_eval.methods.selection import Candidate
from cmc_eval.models.linear_fit import LinearFit, over_all_classes
from cmc_eval.models.registration import register_models
from cmc_eval.targets.base import Target
from cmc_eval.targets.outputs import PROBLEM_TYPES

if TYPE_CHECKING:
    from cmc_eval.models.linear_probe import LinearProbe


class LinearMethod(Method[Target[np.ndarray]]):
    def candidate(self, layer: str, fit: LinearFit) -> Candidate:
        whole = over_all_classes(fit, len(self.target.names))
        return Candidate(layer, {"l2": fit.l2}, lambda features: whole.decision_function(features[layer]), whole.cpu())

    def build_probe(self, request: FeatureRequest, best: Candidate) -> "LinearProbe":
        probe = self.new_probe(request, (best.layer,))
        probe.heads[0].restore(best.model)
        return probe.eval()

    def new_probe(
        self, request: FeatureRequest, layers: tuple[str, ...], rates: list[float] | None = None, seed: int = 0
    ) -> "LinearProbe":
        """Return an untrained probe, with a head for each layer and learning rate."""
        from cmc_eval.models.linear_probe import LinearProbe  # transformers takes seconds to import

        register_models()
        probe = LinearProbe.from_encoder(
            request.encoder,
            self.target.names,
            layers=layers,
            learning_rates=rates,
            pooling=request.readout.pooling or "default",
            last_blocks=request.readout.last_blocks,
            seed=seed,
            problem_type=PROBLEM_TYPES[self.target.kind],
        )
        probe.config.update(request.frame_sampling)
        return probe
