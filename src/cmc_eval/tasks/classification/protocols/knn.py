"""`knn`: weighted votes of the nearest training items, with k chosen on validation."""

from typing import Any

import numpy as np
from tqdm.auto import tqdm

from cmc_eval.features.extraction import Extractor
from cmc_eval.probes.knn import NEIGHBOUR_COUNTS, TEMPERATURE, Neighbours, find_neighbours
from cmc_eval.probes.predictions import Predictions
from cmc_eval.tasks.classification.examples import Examples
from cmc_eval.tasks.classification.protocols.base import LayerFit, Plan, Protocol
from cmc_eval.tasks.job import Job
from cmc_eval.tasks.options import ProbeOptions


class NearestNeighbours(Protocol):
    name = "knn"

    def __init__(self, job: Job[ProbeOptions]) -> None:
        super().__init__(job)
        self.counts = [min(job.options.shots, 20)] if job.options.shots else list(NEIGHBOUR_COUNTS)

    def fit(self, plan: Plan, extractor: Extractor) -> dict[str, LayerFit]:
        layers = tqdm(extractor.readout.layers, desc="Choosing k", unit="layer", delay=1)
        return {layer: self._fit_layer(plan, layer) for layer in layers}

    def _fit_layer(self, plan: Plan, layer: str) -> LayerFit:
        k, validated = self.counts[0], None
        if plan.fitting is not None and (held := plan.validation) is not None:
            found = self._search(plan.fitting, layer, held.features(layer), max(self.counts))
            known = np.unique(plan.fitting.labels)
            judged = {n: Predictions.of(found.log_votes(n, self.classes), held.labels, known) for n in self.counts}
            k = max(judged, key=lambda count: judged[count].merit)
            validated = judged[k]

        def logits(features: Any) -> np.ndarray:
            return self._search(plan.train, layer, features, k).log_votes(k, self.classes)

        return LayerFit(logits, validated, {"k": k})

    def _search(self, bank: Examples, layer: str, queries: Any, k: int) -> Neighbours:
        return find_neighbours(bank.features(layer), bank.clip_labels, queries, k, self.job.runtime.device)

    def describe(self, extractor: Extractor) -> dict[str, Any]:
        return {"neighbour_counts": self.counts, "temperature": TEMPERATURE, "similarity": "cosine"}
