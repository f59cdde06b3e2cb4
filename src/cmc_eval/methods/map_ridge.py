"""`ridge` for depth and normals: each patch's features give its pixels' mean, by least squares from running sums."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional
from tqdm.auto import tqdm

from cmc_eval.data.examples import Examples
from cmc_eval.methods.base import Ballot, Candidate, Plan
from cmc_eval.methods.on_maps import MapMethod, StoredMaps, map_candidate
from cmc_eval.methods.running_sums import Line, RunningSums
from cmc_eval.methods.strengths import Penalised
from cmc_eval.models.geometry.depth import DepthProbe
from cmc_eval.models.geometry.normals import NormalsProbe, NormalsProbeConfig
from cmc_eval.models.maps.heads import VARIANCE_FLOOR
from cmc_eval.models.maps.model import MapProbe, head_layout
from cmc_eval.targets.base import Facts
from cmc_eval.targets.depth import Depth
from cmc_eval.targets.geometry import Geometry

_STRENGTHS = (10.0, 3.0, 1.0, 0.3, 0.1, 0.01, 0.001, 0.0001)
_PATCHES_AT_ONCE = 4096


class MapRidge(Penalised, MapMethod[Geometry]):
    name = "ridge"
    grid, untuned = _STRENGTHS, 0.1
    _fitted: dict[str, RunningSums]  # by layer, of the latest plan's fitting part
    _added: dict[str, RunningSums] | None  # and of the rest of its training set

    def new_probe(self, rates: Sequence[float] | None = None, seed: int = 0) -> MapProbe:
        if isinstance(target := self.target, Depth):
            own: dict[str, Any] = {"max_depth": target.rules.max_depth, "depth_crop": target.crop}
            return DepthProbe.from_encoder(self.encoder, head="linear", **own, **self.reading)
        layout = head_layout(self.encoder, usual_blocks=2, learning_rates=None, **self.reading)
        return NormalsProbe(NormalsProbeConfig(**layout), self.encoder)

    def propose(self, plan: Plan, ballot: Ballot) -> None:
        self._fitted, self._added = self._sums(plan.fitting), None
        for layer in tqdm(self.layers, desc="Choosing L2", unit="layer", delay=1):
            solve = self._fitted[layer].solver(VARIANCE_FLOOR)
            ballot.offer(*(self._candidate(layer, l2, solve(l2)) for l2 in self.strengths(plan)))

    def refit(self, plan: Plan, best: Candidate) -> Candidate:
        """The rows that validated join the sums; the others are not read again."""
        if plan.fitting is plan.train:
            return best
        self._added = self._added or self._sums(plan.train.without(plan.fitting))
        l2 = float(str(best.chosen["l2"]))
        return self._candidate(
            best.layer, l2, (self._fitted[best.layer] + self._added[best.layer]).solver(VARIANCE_FLOOR)(l2)
        )

    def describe(self, plan: Plan, selected: Candidate) -> Facts:
        return super().describe(plan, selected) | self.describe_penalty(plan)

    def _sums(self, examples: Examples) -> dict[str, RunningSums]:
        """A patch counts by its share of known pixels, so holes teach nothing."""
        device, specs = self.job.runtime.device, dict(zip(self.layers, self.layout.config.heads, strict=True))
        sums = {
            layer: RunningSums(sum(self.layout.config.channels[each] for each in spec["layers"]))
            for layer, spec in specs.items()
        }
        waiting: dict[str, list[tuple[torch.Tensor, ...]]] = {layer: [] for layer in specs}
        grids = [StoredMaps(examples, spec["layers"]).joined(device) for spec in specs.values()]
        truths = tqdm(self.target.truth_maps(examples), "Fitting", len(examples), unit="image", delay=1, leave=False)
        for number, (truth, *own) in enumerate(zip(truths, *grids, strict=True), 1):
            values = torch.from_numpy(truth)
            known = values.ne(0).any(0, keepdim=True)
            pixels = torch.cat([self.target.as_regressed(values) * known, known])
            for layer, grid in zip(specs, own, strict=True):
                patches = functional.adaptive_avg_pool2d(pixels, grid.shape[1:]).flatten(1).T.to(device)
                shares = patches[:, -1]
                waiting[layer].append((grid.flatten(1).T, patches[:, :-1] / shares.clamp_min(1e-12)[:, None], shares))
                if number == len(examples) or len(waiting[layer]) * len(shares) >= _PATCHES_AT_ONCE:
                    sums[layer].add(*map(torch.cat, zip(*waiting[layer], strict=True)))
                    waiting[layer] = []
        return sums

    @torch.no_grad()
    def _candidate(self, layer: str, l2: float, line: Line) -> Candidate:
        probe = self.layout.with_one_head(self.layers.index(layer))
        parts, (weight, bias) = probe.heads[0].parts, line
        for part, own in zip(parts, weight.split([part.in_channels for part in parts], dim=1), strict=True):
            part.weight.copy_(own[:, :, None, None].float())
        parts[0].bias.copy_(bias.float())
        probe.is_calibrated.fill_(1)
        return map_candidate(probe, {"l2": l2})
