"""`ridge` for depth and normals: each patch's features give its pixels' mean, by least squares from running sums."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional
from tqdm.auto import tqdm

from cmc_eval.core.record_parts import Params
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.methods.on_maps import MapMethod, StoredMaps, map_candidate
from cmc_eval.methods.penalty import L2Penalty
from cmc_eval.methods.running_sums import RidgeSolution, RunningSums
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import TrainingSet
from cmc_eval.models.geometry.depth import DepthProbe
from cmc_eval.models.geometry.normals import NormalsProbe, NormalsProbeConfig
from cmc_eval.models.maps.heads import VARIANCE_FLOOR
from cmc_eval.models.maps.model import MapProbe, head_layout
from cmc_eval.targets.depth import Depth
from cmc_eval.targets.geometry import Geometry

_PATCHES_AT_ONCE = 4096


@dataclass
class _SumsSoFar:
    """What the candidates of one fit share, so that refitting reads only the images that are added, and those once."""

    item_rows: np.ndarray
    fitted: dict[str, RunningSums]  # by layer
    added: dict[str, RunningSums] | None = None


class MapRidge(L2Penalty, MapMethod[Geometry]):
    name = "ridge"
    l2_grid = (10.0, 3.0, 1.0, 0.3, 0.1, 0.01, 0.001, 0.0001)
    untuned_l2 = 0.1

    def new_probe(self, encoder: FrozenEncoder, rates: Sequence[float] | None = None, seed: int = 0) -> MapProbe:
        target = self.target
        if isinstance(target, Depth):
            return DepthProbe.from_encoder(
                encoder, head="linear", max_depth=target.rules.max_depth, depth_crop=target.crop, **self.input_options
            )
        layout = head_layout(encoder, usual_blocks=2, learning_rates=None, **self.input_options)
        return NormalsProbe(NormalsProbeConfig(**layout), encoder)

    def fit(self, train: TrainingSet, selection: Selection) -> None:
        sums = _SumsSoFar(train.item_rows, self._sums_by_layer(train))
        for layer in tqdm(train.layers, desc="Choosing L2", unit="layer", delay=1):
            solve = sums.fitted[layer].solver(VARIANCE_FLOOR)
            candidates = []
            for l2 in self.strengths(train):
                candidates.append(map_candidate(self._probe_with(layer, solve(l2)), {"l2": l2}, state=sums))
            selection.offer(*candidates)  # together, so that each true map is read once

    def refit(self, train: TrainingSet, best: Candidate) -> Candidate:
        sums: _SumsSoFar = best.state
        if sums.added is None:
            is_added = ~np.isin(train.item_rows, sums.item_rows)
            sums.added = self._sums_by_layer(train.take(np.flatnonzero(is_added)))
        solve = (sums.fitted[best.layer] + sums.added[best.layer]).solver(VARIANCE_FLOOR)
        return map_candidate(self._probe_with(best.layer, solve(best.params["l2"])), best.params)

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        return super().describe(train, best) | self.describe_penalty(train)

    def _sums_by_layer(self, train: TrainingSet) -> dict[str, RunningSums]:
        """A patch counts by its share of known pixels, so holes teach nothing."""
        device = train.runtime.device
        config = self.template.config
        sums = {}
        grids_by_layer = []
        for layer in train.layers:
            read_layers = config.heads[self.head_index(layer)]["layers"]
            sums[layer] = RunningSums(sum(config.channels[name] for name in read_layers))
            grids_by_layer.append(StoredMaps(train.features, read_layers).joined(device))

        pending: dict[str, list[tuple[torch.Tensor, ...]]] = {layer: [] for layer in train.layers}
        truths = tqdm(
            self.target.truth_maps(train.load_items()), "Fitting", len(train), unit="image", delay=1, leave=False
        )
        for number, (truth, *grids) in enumerate(zip(truths, *grids_by_layer, strict=True), 1):
            pixels = self._pixels_with_weights(torch.from_numpy(truth))
            for layer, grid in zip(train.layers, grids, strict=True):
                patches = functional.adaptive_avg_pool2d(pixels, grid.shape[1:]).flatten(1).T.to(device)
                known_shares = patches[:, -1]
                targets = patches[:, :-1] / known_shares.clamp_min(1e-12)[:, None]
                pending[layer].append((grid.flatten(1).T, targets, known_shares))
                if number == len(train) or len(pending[layer]) * len(patches) >= _PATCHES_AT_ONCE:
                    sums[layer].add(*(torch.cat(parts) for parts in zip(*pending[layer], strict=True)))
                    pending[layer] = []
        return sums

    def _pixels_with_weights(self, truth: torch.Tensor) -> torch.Tensor:
        """Return what the head is to give, with 0 in the holes, and a last channel that says which pixels are known."""
        is_known = truth.ne(0).any(0, keepdim=True)
        return torch.cat([self.target.as_regressed(truth) * is_known, is_known])

    @torch.no_grad()
    def _probe_with(self, layer: str, solution: RidgeSolution) -> MapProbe:
        probe = self.template.with_one_head(self.head_index(layer))
        convolutions = probe.heads[0].parts  # one for each layer that the head reads
        weights = solution.weight.split([convolution.in_channels for convolution in convolutions], dim=1)
        for convolution, weight in zip(convolutions, weights, strict=True):
            convolution.weight.copy_(weight[:, :, None, None].float())
        convolutions[0].bias.copy_(solution.bias.float())
        probe.is_calibrated.fill_(1)
        return probe
