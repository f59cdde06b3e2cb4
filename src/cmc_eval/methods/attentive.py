"""`attentive`: heads that pool tokens by attention, for all layers, rates and weight decays on stored tokens."""

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace

import numpy as np
import torch
from transformers import TrainerCallback, TrainerControl, TrainerState

from cmc_eval.core.options.groups import Options
from cmc_eval.core.options.option import refuse
from cmc_eval.core.record_parts import Params
from cmc_eval.core.runtime.training import train_with_progress, training_arguments
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.features.extraction import TOKENS
from cmc_eval.features.rows import Features, Rows
from cmc_eval.methods.base import Method
from cmc_eval.methods.feature_request import FeatureRequest, request_pooled
from cmc_eval.methods.schedule import AfterEachEpoch, Schedule
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import TrainingSet
from cmc_eval.models.attentive_probe import AttentiveHead, AttentiveProbe
from cmc_eval.models.registration import register_models
from cmc_eval.models.trainer import LinearProbeTrainer
from cmc_eval.targets.base import Target
from cmc_eval.targets.outputs import PROBLEM_TYPES

_SCHEDULE = Schedule(epochs=20, learning_rates=[0.001, 0.003, 0.01, 0.03], train_batch_size=64)
_WEIGHT_DECAYS = (0.01, 1.0)
_FEWEST_STEPS = 400  # a query needs these to find its tokens, however small the set
_MOST_EPOCHS = 100
_WARMUP = 0.05
_CALIBRATION_ITEMS = 500
_VALUES_IN_MEMORY = 1 << 28
_VALUES_AT_ONCE = 1 << 23


class Attentive(Method[Target[np.ndarray]]):
    name = "attentive"
    gives_probabilities = True
    takes_unknown_tags = True
    is_collective = True
    reads_vectors = False

    def __init__(self, target: Target[np.ndarray], options: Options) -> None:
        super().__init__(target, options)
        refuse(options, ("pooling", "last_blocks"), "to --protocol attentive, which pools one layer's tokens itself")
        defaults = _SCHEDULE.with_middle_rate() if self.shots else _SCHEDULE
        self.schedule = defaults.with_options(options)

    @property
    def how_to_skip_validation(self) -> str | None:
        return self.schedule.how_to_skip_validation

    def request_features(self, encoder: FrozenEncoder) -> FeatureRequest:
        return request_pooled(encoder, self.target.dataset, self.options, TOKENS)

    def fit(self, train: TrainingSet, selection: Selection) -> None:
        schedule = self._schedule_for(train)
        decays = _WEIGHT_DECAYS if train.has_validation else _WEIGHT_DECAYS[:1]
        model = self._new_probe(train.require_request(), train.layers, schedule.learning_rates, decays, train.seed)
        # The validation items are scored after every epoch, so their tokens are read once.
        layer_count = len(train.layers)
        load = functools.lru_cache(layer_count)(functools.partial(_in_memory_if_small, layer_count=layer_count))

        def offer_heads(epoch: int) -> None:
            for head, spec in zip(model.heads, model.config.heads, strict=True):
                params = {"learning_rate": spec["learning_rate"], "weight_decay": spec["weight_decay"], "epoch": epoch}
                candidate = _candidate(spec["layer"], params, copy.deepcopy(head), load)
                selection.offer(replace(candidate, state=schedule))

        self._train(model, train, schedule, AfterEachEpoch(offer_heads))

    def refit(self, train: TrainingSet, best: Candidate) -> Candidate:
        """The selected head is trained anew by the same schedule, and stopped at the selected epoch."""
        rates = [best.params["learning_rate"]]
        decays = [best.params["weight_decay"]]
        model = self._new_probe(train.require_request(), (best.layer,), rates, decays, train.seed)
        self._train(model, replace(train, layers=(best.layer,)), best.state, _StopAfter(best.params["epoch"]))
        return _candidate(best.layer, best.params, model.heads[0], load=lambda tokens: tokens)

    def build_probe(self, request: FeatureRequest, best: Candidate) -> AttentiveProbe:
        probe = self._new_probe(request, (best.layer,), rates=None, decays=None, seed=0)
        probe.heads[0].load_state_dict(best.model.state_dict())
        return probe.eval()

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        return {
            **asdict(self._schedule_for(train)),
            "weight_decays": list(_WEIGHT_DECAYS),
            "optimizer": "AdamW",
            "rate_decay": {"kind": "cosine", "warmup": _WARMUP},
            "head_parameters": sum(parameter.numel() for parameter in best.model.parameters()),
            "augmentation": "none",
        }

    def _schedule_for(self, train: TrainingSet) -> Schedule:
        schedule = self.schedule.for_training_set(train)
        if "epochs" in self.options:
            return schedule
        steps_per_epoch = math.ceil(len(train) / schedule.train_batch_size)
        enough_epochs = min(math.ceil(_FEWEST_STEPS / steps_per_epoch), _MOST_EPOCHS)
        return replace(schedule, epochs=max(schedule.epochs, enough_epochs))

    def _new_probe(
        self,
        request: FeatureRequest,
        layers: Sequence[str],
        rates: Sequence[float] | None,
        decays: Sequence[float] | None,
        seed: int,
    ) -> AttentiveProbe:
        register_models()
        probe = AttentiveProbe.from_encoder(
            request.encoder,
            self.target.names,
            layers=layers,
            learning_rates=rates,
            weight_decays=decays,
            seed=seed,
            problem_type=PROBLEM_TYPES[self.target.kind],
        )
        probe.config.update(request.frame_sampling)
        return probe

    def _train(self, model: AttentiveProbe, train: TrainingSet, schedule: Schedule, callback: TrainerCallback) -> None:
        tokens = {layer: _in_memory_if_small(train.features[layer], len(train.layers)) for layer in train.layers}
        row_count = len(train.truth)
        spread_out = np.unique(np.linspace(0, row_count - 1, _CALIBRATION_ITEMS).astype(int)).tolist()
        model.calibrate(_tokens_of_row(tokens, row) for row in spread_out)

        settings = {
            "num_train_epochs": schedule.epochs,
            "lr_scheduler_type": "cosine",
            "warmup_steps": _WARMUP,
            "dataloader_num_workers": 0,
            "ddp_broadcast_buffers": False,
            "bf16": False,  # only the encoder runs in 16 bits, and its tokens are stored
            "fp16": False,
        }
        with training_arguments(train.runtime, train.seed, schedule.train_batch_size, **settings) as args:
            collate = functools.partial(_batch, tokens, train.truth)
            train_with_progress(LinearProbeTrainer(model, args, collate, range(row_count), callbacks=[callback]))


class _StopAfter(TrainerCallback):
    def __init__(self, epoch: int) -> None:
        self.epoch = epoch

    def on_epoch_end(self, args: object, state: TrainerState, control: TrainerControl, **unused: object) -> None:
        if round(state.epoch) >= self.epoch:
            control.should_training_stop = True


def _candidate(layer: str, params: Params, head: AttentiveHead, load: Callable[[Rows], Features]) -> Candidate:
    return Candidate(layer, params, lambda features: _logits(head, load(features[layer])), head)


def _in_memory_if_small(tokens: Rows, layer_count: int) -> Features:
    """Tokens that are too many are read from the store for each batch."""
    return tokens[:] if math.prod(tokens.shape) * layer_count <= _VALUES_IN_MEMORY else tokens


def _tokens_of_row(tokens: Mapping[str, Features], row: int) -> dict[str, torch.Tensor]:
    return {layer: torch.as_tensor(layer_tokens[row : row + 1][0]) for layer, layer_tokens in tokens.items()}


def _batch(tokens: Mapping[str, Features], truth: np.ndarray, rows: list[int]) -> dict[str, object]:
    batch_tokens = {layer: torch.as_tensor(layer_tokens[np.array(rows)]) for layer, layer_tokens in tokens.items()}
    return {"tokens": batch_tokens, "labels": torch.from_numpy(truth[rows])}


@torch.no_grad()
def _logits(head: AttentiveHead, tokens: Features) -> np.ndarray:
    step = max(_VALUES_AT_ONCE // math.prod(tokens.shape[1:]), 1)
    logits = []
    for start in range(0, tokens.shape[0], step):
        logits.append(head(torch.as_tensor(tokens[start : start + step]).to(head.queries.device)))
    return torch.cat(logits).cpu().numpy()
