"""`attentive`: heads that pool tokens by attention, for all layers, rates and weight decays on stored tokens."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial

import numpy as np
import torch
from transformers import TrainerCallback, TrainerControl, TrainerState

from cmc_eval.core.options.option import refuse
from cmc_eval.core.runtime.training import train_with_progress, training_arguments
from cmc_eval.data.examples import Examples
from cmc_eval.features.extraction import TOKENS, Extractor, Readout
from cmc_eval.features.reader_choice import reader_for
from cmc_eval.features.rows import Features
from cmc_eval.methods.base import Ballot, Candidate, Method, Plan
from cmc_eval.methods.sgd import AfterEachEpoch, Schedule
from cmc_eval.models.attentive_probe import AttentiveHead, AttentiveProbe
from cmc_eval.models.registration import register_models
from cmc_eval.models.trainer import LinearProbeTrainer
from cmc_eval.targets.base import Facts, VectorTarget

_SCHEDULE = Schedule(20, [0.001, 0.003, 0.01, 0.03], 64)
_WEIGHT_DECAYS = (0.01, 1.0)
_FEWEST_STEPS = 400  # a query needs these to find its tokens, however small the set
_WARMUP = 0.05
_CALIBRATION_ITEMS = 500
_HELD_VALUES = 1 << 28
_VALUES_AT_ONCE = 1 << 23


class Attentive(Method[VectorTarget]):
    name = "attentive"
    is_collective = True
    reads_vectors = False

    @cached_property
    def schedule(self) -> Schedule:
        usual = replace(_SCHEDULE, learning_rates=[_SCHEDULE.middle_rate]) if self.shots else _SCHEDULE
        return usual.given(self.options)

    @property
    def fix(self) -> str | None:
        return self.schedule.fix

    @cached_property
    def extractor(self) -> Extractor:
        options, job = self.options, self.job
        refuse(options, ("pooling", "last_blocks"), "to --protocol attentive, which pools one layer's tokens itself")
        reader = reader_for(
            self.encoder, job.facts, options.get("frames"), options.get("clips") or 1, job.runtime.cache_dir
        )
        return Extractor(self.encoder, Readout(self.layers, TOKENS), reader, job.runtime)

    def propose(self, plan: Plan, ballot: Ballot) -> None:
        schedule = self._schedule_of(plan)
        decays = _WEIGHT_DECAYS if plan.validation is not None else _WEIGHT_DECAYS[:1]
        model = self._new_probe(self.layers, schedule.learning_rates, decays, plan.seed)
        held = {} if plan.validation is None else _tokens(plan.validation, self.layers)

        def offer(epoch: int) -> None:
            for head, spec in zip(model.heads, model.config.heads, strict=True):
                chosen = {"learning_rate": spec["learning_rate"], "weight_decay": spec["weight_decay"], "epoch": epoch}
                # These candidates are only ever asked about validation.
                predict = partial(_logits, own := copy.deepcopy(head), held.get(spec["layer"]))
                ballot.offer(Candidate(spec["layer"], chosen, lambda _, predict=predict: predict(), own))  # type: ignore[misc]

        self._train(model, plan.fitting, schedule, plan.seed, AfterEachEpoch(offer))

    def refit(self, plan: Plan, best: Candidate) -> Candidate:
        """The chosen head is trained anew on all of train, by the same schedule, and stopped at the chosen epoch."""
        head = best.head
        if plan.fitting is not plan.train:
            rate, decay, epoch = (float(str(best.chosen[key])) for key in ("learning_rate", "weight_decay", "epoch"))
            model = self._new_probe((best.layer,), [rate], [decay], plan.seed)
            self._train(model, plan.train, self._schedule_of(plan), plan.seed, _StopAfter(epoch))
            head = model.heads[0]
        assert isinstance(head, AttentiveHead)
        return Candidate(best.layer, best.chosen, lambda examples: _logits(head, examples.features(best.layer)), head)

    def probe(self, selected: Candidate) -> AttentiveProbe:
        assert isinstance(selected.head, AttentiveHead)
        probe = self._new_probe((selected.layer,), None, None, 0)
        probe.heads[0].load_state_dict(selected.head.state_dict())
        return probe.eval()

    def describe(self, plan: Plan, selected: Candidate) -> Facts:
        assert isinstance(selected.head, AttentiveHead)
        return {
            **asdict(self._schedule_of(plan)),
            "weight_decays": list(_WEIGHT_DECAYS),
            "optimizer": "AdamW",
            "rate_decay": {"kind": "cosine", "warmup": _WARMUP},
            "head_parameters": sum(parameter.numel() for parameter in selected.head.parameters()),
            "augmentation": "none",
        }

    def describe_layer(self, best: Candidate, test: Examples) -> Facts:
        _, tokens, width = test.features(best.layer).shape
        return {"tokens": tokens, "dimensions": width}

    def _schedule_of(self, plan: Plan) -> Schedule:
        schedule = self.schedule.of(plan)
        enough = math.ceil(_FEWEST_STEPS / math.ceil(len(plan.fitting) / schedule.train_batch_size))
        return (
            schedule if "epochs" in self.options else replace(schedule, epochs=max(schedule.epochs, min(enough, 100)))
        )

    def _new_probe(
        self, layers: Sequence[str], rates: Sequence[float] | None, decays: Sequence[float] | None, seed: int
    ) -> AttentiveProbe:
        register_models()
        probe = AttentiveProbe.from_encoder(
            self.encoder,
            self.target.names,
            layers=layers,
            learning_rates=rates,
            weight_decays=decays,
            seed=seed,
            problem_type=self.target.problem_type,
        )
        probe.config.update(self.supply.sampling)
        return probe

    def _train(
        self, model: AttentiveProbe, examples: Examples, schedule: Schedule, seed: int, callback: TrainerCallback
    ) -> None:
        tokens, truth = (
            _tokens(examples, list(dict.fromkeys(spec["layer"] for spec in model.config.heads))),
            examples.clip_truth,
        )
        spread_out = np.unique(np.linspace(0, len(truth) - 1, _CALIBRATION_ITEMS).astype(int)).tolist()
        model.calibrate(
            {layer: torch.as_tensor(own[row : row + 1][0]) for layer, own in tokens.items()} for row in spread_out
        )
        settings = {"num_train_epochs": schedule.epochs, "lr_scheduler_type": "cosine", "warmup_steps": _WARMUP}
        # Only the encoder runs in 16 bits, and its tokens are stored.
        plain = {"bf16": False, "fp16": False, "dataloader_num_workers": 0, "ddp_broadcast_buffers": False}
        with training_arguments(self.job.runtime, seed, schedule.train_batch_size, **settings, **plain) as args:
            collate: Callable[[list[int]], object] = partial(_batch, tokens, truth)
            train_with_progress(LinearProbeTrainer(model, args, collate, range(len(truth)), callbacks=[callback]))


class _StopAfter(TrainerCallback):
    def __init__(self, epoch: float) -> None:
        self.epoch = epoch

    def on_epoch_end(self, args: object, state: TrainerState, control: TrainerControl, **unused: object) -> None:
        control.should_training_stop |= round(state.epoch) >= self.epoch


def _tokens(examples: Examples, layers: Sequence[str]) -> dict[str, Features]:
    """In memory if they fit, and else read from the store for each batch."""
    stored = {layer: examples.features(layer) for layer in layers}
    fits = sum(math.prod(rows.shape) for rows in stored.values()) <= _HELD_VALUES
    return {layer: rows[:] if fits else rows for layer, rows in stored.items()}


def _batch(tokens: Mapping[str, Features], truth: np.ndarray, rows: list[int]) -> dict[str, object]:
    own = {layer: torch.as_tensor(each[np.array(rows)]) for layer, each in tokens.items()}
    return {"tokens": own, "labels": torch.from_numpy(truth[rows])}


@torch.no_grad()
def _logits(head: AttentiveHead, tokens: Features | None) -> np.ndarray:
    assert tokens is not None
    step, device = max(_VALUES_AT_ONCE // math.prod(tokens.shape[1:]), 1), head.queries.device
    blocks = (torch.as_tensor(tokens[start : start + step]).to(device) for start in range(0, tokens.shape[0], step))
    return torch.cat([head(block) for block in blocks]).cpu().numpy()
