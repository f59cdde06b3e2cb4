"""`knn` for masks: each patch takes the classes of the most similar training patches. Nothing is trained."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from cmc_eval.data.examples import Examples
from cmc_eval.errors import InputError
from cmc_eval.features.float32 import unit_vectors
from cmc_eval.methods.base import Ballot, Candidate, Plan
from cmc_eval.methods.on_maps import MapMethod, StoredMaps, map_candidate
from cmc_eval.models.maps.heads import NeighbourHead
from cmc_eval.models.segmentation.model import SegmentationProbe
from cmc_eval.targets.base import Facts
from cmc_eval.targets.masks import Masks, masks_of

_MEMORY_PATCHES = 409_600


class DenseNeighbours(MapMethod[Masks]):
    name = "knn"

    @property
    def most_patches(self) -> int:
        return self.options.get("memory_patches") or _MEMORY_PATCHES

    def new_probe(self, rates: Sequence[float] | None = None, seed: int = 0) -> SegmentationProbe:
        own: dict[str, Any] = {"head": "knn", "ignore_index": self.target.ignore_index}
        return SegmentationProbe.from_encoder(self.encoder, self.target.names, **own, **self.reading)

    def propose(self, plan: Plan, ballot: Ballot) -> None:
        if self.most_patches < len(plan.train):
            raise InputError(f"--memory-patches must allow each of the {len(plan.train):,} training images one.")
        for layer in self.layers:
            ballot.offer(self._candidate(layer, plan.fitting, plan.seed))

    def refit(self, plan: Plan, best: Candidate) -> Candidate:
        return best if plan.fitting is plan.train else self._candidate(best.layer, plan.train, plan.seed)

    def describe(self, plan: Plan, selected: Candidate) -> Facts:
        own = {"k": NeighbourHead.NEIGHBOURS, "temperature": NeighbourHead.TEMPERATURE, "similarity": "cosine"}
        return super().describe(plan, selected) | own | {"memory_patches": self.most_patches}

    def describe_layer(self, best: Candidate, test: Examples) -> Facts:
        return super().describe_layer(best, test) | {"patches": self.probe(best).config.heads[0]["patches"]}

    def _candidate(self, layer: str, examples: Examples, seed: int) -> Candidate:
        spec = self.layout.config.heads[self.layers.index(layer)]
        keys, shares = self._memory(self._patches(examples, spec["layers"], seed))
        probe = self.layout._with_empty_head(spec | {"patches": len(keys)})
        probe.heads[0].load_state_dict({"keys": keys, "shares": shares})
        probe.is_calibrated.fill_(1)
        return map_candidate(probe, {})

    def _memory(self, parts: Iterator[tuple[torch.Tensor, torch.Tensor]]) -> list[torch.Tensor]:
        """In buffers that double: a small tensor kept for each image would pin the heap that its map had used."""
        buffers = [each.clone(memory_format=torch.contiguous_format) for each in next(parts)]
        used = len(buffers[0])
        for part in parts:
            end = used + len(part[0])
            for buffer, values in zip(buffers, part, strict=True):
                if end > len(buffer):
                    buffer.resize_(min(2 * end, self.most_patches), buffer.shape[1])
                buffer[used:end] = values
            used = end
        return [buffer[:used] for buffer in buffers]

    def _patches(
        self, examples: Examples, layers: Sequence[str], seed: int
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Each image gives an equal part of the memory, and first the patches of its rare classes."""
        generator, allowed = torch.Generator().manual_seed(seed), self.most_patches // len(examples)
        grids = StoredMaps(examples, layers).joined(torch.device("cpu"))
        masks = tqdm(masks_of(examples), "Remembering", len(examples), unit="image", delay=1, leave=False)
        for grid, mask in zip(grids, masks, strict=True):
            shares = self._class_shares(mask, grid.shape[1:])
            present, kept = (shares > 0).float(), shares.any(dim=1).nonzero()[:, 0]
            if len(kept) > allowed:
                commonness = present[kept] @ present.sum(dim=0) * torch.rand(len(kept), generator=generator)
                kept = kept[commonness.topk(allowed, largest=False).indices]
            yield unit_vectors(grid.flatten(1).T[kept]), shares[kept]

    def _class_shares(self, mask: np.ndarray, size: Sequence[int]) -> torch.Tensor:
        """(patches, classes): each class's share of a patch's pixels. Unlabelled ones are no class's."""
        rows, columns = (
            (2 * np.arange(side) + 1) * count // (2 * side) for side, count in zip(mask.shape, size, strict=True)
        )
        patches, classes, known = (
            rows[:, None] * size[1] + columns,
            len(self.target.names),
            mask != self.target.ignore_index,
        )
        count = size[0] * size[1]
        pixels = np.bincount(patches[known] * classes + mask[known], minlength=count * classes).reshape(count, classes)
        return torch.from_numpy(pixels / np.maximum(np.bincount(patches.ravel(), minlength=count), 1)[:, None]).float()
