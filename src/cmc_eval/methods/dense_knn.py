"""`knn` for masks: each patch takes the classes of the most similar training patches. Nothing is trained."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from tqdm.auto import tqdm

from cmc_eval.core.record_parts import Params
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError
from cmc_eval.features.float32 import unit_vectors
from cmc_eval.methods.on_maps import MapMethod, StoredMaps, map_candidate
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import TrainingSet
from cmc_eval.models.maps.heads import NeighbourHead
from cmc_eval.models.segmentation.model import SegmentationProbe
from cmc_eval.targets.masks import Masks, read_masks

_MEMORY_PATCHES = 409_600

Patches = tuple[torch.Tensor, torch.Tensor]  # their unit features, and each class's share of their pixels


class DenseNeighbours(MapMethod[Masks]):
    name = "knn"

    @property
    def most_patches(self) -> int:
        return self.options.get("memory_patches") or _MEMORY_PATCHES

    def new_probe(
        self, encoder: FrozenEncoder, rates: Sequence[float] | None = None, seed: int = 0
    ) -> SegmentationProbe:
        return SegmentationProbe.from_encoder(
            encoder, self.target.names, head="knn", ignore_index=self.target.ignore_index, **self.input_options
        )

    def fit(self, train: TrainingSet, selection: Selection) -> None:
        for layer in train.layers:
            selection.offer(self._candidate(train, layer))

    def refit(self, train: TrainingSet, best: Candidate) -> Candidate:
        return self._candidate(train, best.layer)

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        return {
            **super().describe(train, best),
            "k": NeighbourHead.NEIGHBOURS,
            "temperature": NeighbourHead.TEMPERATURE,
            "similarity": "cosine",
            "memory_patches": self.most_patches,
        }

    def describe_layer(self, best: Candidate) -> Params:
        return super().describe_layer(best) | {"patches": best.model.config.heads[0]["patches"]}

    def _candidate(self, train: TrainingSet, layer: str) -> Candidate:
        if self.most_patches < len(train):
            raise InputError(f"--memory-patches must allow each training image one, and {len(train):,} are to be kept.")
        spec = self.template.config.heads[self.head_index(layer)]
        keys, shares = self._concatenate(self._patches_by_image(train, spec["layers"]))
        probe = self.template.with_empty_head(spec | {"patches": len(keys)})
        probe.heads[0].load_state_dict({"keys": keys, "shares": shares})
        probe.is_calibrated.fill_(1)
        return map_candidate(probe, {})

    def _concatenate(self, images: Iterator[Patches]) -> list[torch.Tensor]:
        """Into buffers that double: a small tensor kept for each image would pin the heap that its map had used."""
        buffers = [values.clone(memory_format=torch.contiguous_format) for values in next(images)]
        used = len(buffers[0])
        for patches in images:
            end = used + len(patches[0])
            for buffer, values in zip(buffers, patches, strict=True):
                if end > len(buffer):
                    buffer.resize_(min(2 * end, self.most_patches), buffer.shape[1])
                buffer[used:end] = values
            used = end
        return [buffer[:used] for buffer in buffers]

    def _patches_by_image(self, train: TrainingSet, layers: Sequence[str]) -> Iterator[Patches]:
        """Each image gives an equal part of the memory, and first the patches of its rare classes."""
        generator = torch.Generator().manual_seed(train.seed)
        allowance = self.most_patches // len(train)
        grids = StoredMaps(train.features, layers).joined(torch.device("cpu"))
        masks = tqdm(read_masks(train.load_items()), "Remembering", len(train), unit="image", delay=1, leave=False)
        for grid, mask in zip(grids, masks, strict=True):
            shares = self._class_shares(mask, grid.shape[1], grid.shape[2])
            kept = shares.any(dim=1).nonzero()[:, 0]
            if len(kept) > allowance:
                has_class = (shares > 0).float()
                commonness = has_class[kept] @ has_class.sum(dim=0) * torch.rand(len(kept), generator=generator)
                kept = kept[commonness.topk(allowance, largest=False).indices]
            yield unit_vectors(grid.flatten(1).T[kept]), shares[kept]

    def _class_shares(self, mask: np.ndarray, height: int, width: int) -> torch.Tensor:
        """Return, as (patches, classes), each class's share of a patch's pixels. Unlabelled ones are no class's."""
        patch_of_pixel = _patch_indices(mask.shape[0], height)[:, None] * width + _patch_indices(mask.shape[1], width)
        patch_count = height * width
        class_count = len(self.target.names)
        is_labelled = mask != self.target.ignore_index
        pairs = patch_of_pixel[is_labelled] * class_count + mask[is_labelled]
        pixels = np.bincount(pairs, minlength=patch_count * class_count).reshape(patch_count, class_count)
        patch_sizes = np.maximum(np.bincount(patch_of_pixel.ravel(), minlength=patch_count), 1)
        return torch.from_numpy(pixels / patch_sizes[:, None]).float()


def _patch_indices(pixel_count: int, patch_count: int) -> np.ndarray:
    """Return, along one side, the patch in which each pixel's centre lies."""
    return (2 * np.arange(pixel_count) + 1) * patch_count // (2 * pixel_count)
