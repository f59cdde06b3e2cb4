"""`mil`: gated attention over each bag's stored features. Bags are read from the store as they are needed."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from tqdm.auto import tqdm

from cmc_eval.core.options.groups import Options
from cmc_eval.core.record_parts import Params
from cmc_eval.features.rows import Rows
from cmc_eval.methods.base import Method
from cmc_eval.methods.feature_request import FeatureRequest
from cmc_eval.methods.schedule import Schedule
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.standardised import StandardisedFeatures
from cmc_eval.methods.training_set import TrainingSet
from cmc_eval.methods.weights import loss_weights
from cmc_eval.models.bag_probe import BagProbe, BagProbeConfig, GatedAttentionHead
from cmc_eval.models.probe_model import label_maps
from cmc_eval.models.registration import register_models
from cmc_eval.targets.base import Target

_SCHEDULE = Schedule(epochs=100, learning_rates=[0.001], train_batch_size=32)
_PATIENCE = 20
_ITEMS_AT_ONCE = 10_000  # with their padding; a larger batch goes through in parts
_BAGS_FOR_MOMENTS = 200
_ITEMS_FOR_MOMENTS = 50  # of each


class PaddedBags(NamedTuple):
    rows: list[int]
    items: torch.Tensor  # (bags, N, D)
    is_item: torch.Tensor  # (bags, N)


class MultipleInstance(Method[Target[np.ndarray]]):
    name = "mil"
    gives_probabilities = True
    reads_bags = True

    def __init__(self, target: Target[np.ndarray], options: Options) -> None:
        super().__init__(target, options)
        self.schedule = _SCHEDULE.with_options(options)

    def fit(self, train: TrainingSet, selection: Selection) -> None:
        for layer in train.layers:
            for rate in self.schedule.for_training_set(train).learning_rates:
                best_score = None
                best_epoch = 0
                for candidate in self._candidate_of_each_epoch(train, layer, rate):
                    [score] = selection.offer(candidate)
                    epoch = candidate.params["epoch"]
                    if score is not None and (best_score is None or score > best_score):
                        best_score, best_epoch = score, epoch
                    if train.has_validation and epoch - best_epoch >= _PATIENCE:
                        break

    def refit(self, train: TrainingSet, best: Candidate) -> Candidate:
        """The head is trained anew, and stopped at the selected epoch."""
        candidates = self._candidate_of_each_epoch(train, best.layer, best.params["learning_rate"])
        return next(candidate for candidate in candidates if candidate.params == best.params)

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        schedule = self.schedule.for_training_set(train)
        return {**asdict(schedule), "patience": _PATIENCE, "optimizer": "AdamW", "standardized": True}

    @torch.no_grad()
    def item_weights(self, best: Candidate, bag: np.ndarray) -> np.ndarray:
        head = best.model
        _, weights = head.attend(torch.as_tensor(bag, dtype=torch.float32, device=head.mean.device)[None])
        return weights[0].cpu().numpy()

    def build_probe(self, request: FeatureRequest, best: Candidate) -> BagProbe:
        register_models()
        config = BagProbeConfig(
            heads=[{"layer": best.layer, "width": len(best.model.mean), "learning_rate": None}],
            pooling=request.readout.pooling,
            last_blocks=request.readout.last_blocks,
            **request.frame_sampling,
            **label_maps(self.target.names),
        )
        probe = BagProbe(config, request.encoder)
        probe.heads[0].load_state_dict(best.model.state_dict())
        return probe.eval()

    @torch.enable_grad()
    def _candidate_of_each_epoch(self, train: TrainingSet, layer: str, rate: float) -> Iterator[Candidate]:
        bags = train.features[layer]
        device = train.runtime.device
        generator = torch.Generator().manual_seed(train.seed)
        head = _new_head(bags, len(self.target.names), generator).to(device)
        optimizer = torch.optim.AdamW(head.parameters(), rate)

        labels = torch.from_numpy(train.truth).to(device)
        balancing = loss_weights(train.truth, balanced="class_weight" in self.options)
        weights = torch.ones(len(bags)) if balancing is None else torch.from_numpy(balancing[:, 0]).float()
        weights = weights.to(device)

        for epoch in tqdm(
            range(1, self.schedule.epochs + 1), f"Training on {layer}", unit="epoch", delay=3, leave=False
        ):
            for batch in torch.randperm(len(bags), generator=generator).split(self.schedule.train_batch_size):
                optimizer.zero_grad()
                for part in _padded_parts(bags, batch.tolist(), device):
                    losses = functional.cross_entropy(
                        head(part.items, part.is_item), labels[part.rows], reduction="none"
                    )
                    (losses @ weights[part.rows] / len(batch)).backward()
                optimizer.step()
            yield _candidate(layer, {"learning_rate": rate, "epoch": epoch}, copy.deepcopy(head))


def _new_head(bags: Rows, class_count: int, generator: torch.Generator) -> GatedAttentionHead:
    """Return an untrained head that standardises by evenly spread items of evenly spread bags."""
    sample = []
    for row in _evenly_spread(len(bags), _BAGS_FOR_MOMENTS):
        [bag] = bags[row : row + 1]
        sample.append(bag[_evenly_spread(len(bag), _ITEMS_FOR_MOMENTS)])
    moments = StandardisedFeatures(np.concatenate(sample), torch.device("cpu"), max_memory=0)

    head = GatedAttentionHead(bags.shape[1], class_count, generator)
    head.mean.copy_(moments.mean)
    head.scale.copy_(moments.scale)
    return head


def _evenly_spread(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def _candidate(layer: str, params: Params, head: GatedAttentionHead) -> Candidate:
    return Candidate(layer, params, lambda features: bag_logits(head, features[layer]), head)


@torch.no_grad()
def bag_logits(head: GatedAttentionHead, bags: Rows) -> np.ndarray:
    parts = _padded_parts(bags, range(len(bags)), head.mean.device)
    return torch.cat([head(part.items, part.is_item) for part in parts]).cpu().numpy()


def _padded_parts(bags: Rows, rows: Sequence[int], device: torch.device) -> Iterator[PaddedBags]:
    """Yield these bags in order, as many at a time as `_ITEMS_AT_ONCE` allows."""
    waiting: list[tuple[int, torch.Tensor]] = []
    longest = 0
    for row in rows:
        [bag] = bags[row : row + 1]
        longest = max(longest, len(bag))
        if waiting and longest * (len(waiting) + 1) > _ITEMS_AT_ONCE:
            yield _padded(waiting, device)
            waiting = []
            longest = len(bag)
        waiting.append((row, torch.as_tensor(bag, dtype=torch.float32)))
    yield _padded(waiting, device)


def _padded(numbered_bags: Sequence[tuple[int, torch.Tensor]], device: torch.device) -> PaddedBags:
    bags = [bag for _, bag in numbered_bags]
    items = pad_sequence(bags, batch_first=True)
    is_item = torch.arange(items.shape[1]) < torch.tensor([len(bag) for bag in bags])[:, None]
    return PaddedBags([row for row, _ in numbered_bags], items.to(device), is_item.to(device))
