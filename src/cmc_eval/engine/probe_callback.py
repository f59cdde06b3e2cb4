"""A TrainerCallback that shows, during anyone's pre-training, how good the features have become."""

from collections.abc import Callable, Sequence

from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from cmc_eval.core.runtime.processes import Processes
from cmc_eval.core.runtime.training import random_state_kept
from cmc_eval.data.load import DatasetSource
from cmc_eval.data.source import CacheDir
from cmc_eval.encoders.frozen import FrozenEncoder, Layers
from cmc_eval.engine.monitor import ProbeMonitor, freezes_itself
from cmc_eval.errors import InputError


class ProbeCallback(TrainerCallback):
    """Logs `probe/<layer>/top1_accuracy` every `every` steps: `trainer.add_callback(ProbeCallback(trainer, ...))`.

    The probe reads a frozen copy of the model, and is scored on a held-out fifth of the train split, so that choosing
    a checkpoint by it leaves the test split untouched. The run continues exactly as it would have without it.

    Args:
        trainer: Its `log` takes the scores to every integration.
        dataset: Labelled images or videos: a `DatasetDict`, or what `load_dataset` takes.
        encoder: Makes the `FrozenEncoder` from the model in training, such as
            `lambda model: FrozenEncoder.from_module(model.backbone, image_size=96)`. A `CMCModel` needs none.
        scores, protocol, layers, l2, max_items, seed: As `ProbeMonitor`, which it calls, takes them.
    """

    def __init__(
        self,
        trainer: Trainer,
        dataset: DatasetSource,
        *,
        every: int = 500,
        encoder: Callable[..., FrozenEncoder] | None = None,
        protocol: str = "knn",
        layers: Layers = "last",
        l2: float = 0.01,
        max_items: int = 10_000,
        seed: int = 0,
        cache_dir: CacheDir = None,
        scores: Sequence[str] = ("top1_accuracy",),
    ) -> None:
        if every < 1:
            raise InputError(f"every must be at least 1, got {every}.")
        if encoder is None and not freezes_itself(trainer.model):
            raise InputError(
                "Say how images reach your model's features, as in "
                "encoder=lambda model: FrozenEncoder.from_module(model.backbone, image_size=224)."
            )
        self._trainer = trainer
        self._every = every
        self._monitor = ProbeMonitor(
            dataset,
            layers=layers,
            encoder=encoder,
            scores=scores,
            protocol=protocol,
            l2=l2,
            max_items=max_items,
            seed=seed,
            device=trainer.args.device,
            cache_dir=cache_dir,
        )

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **unused: object
    ) -> None:
        self._monitor.check(self._trainer.model)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **unused: object
    ) -> None:
        if state.global_step % self._every:
            return
        try:
            if state.is_world_process_zero:
                self._probe(args, control)
        finally:
            Processes.current().let_main_catch_up()  # in the next step's exchange, NCCL would give up after 10 minutes

    def _probe(self, args: TrainingArguments, control: TrainerControl) -> None:
        scores = {f"probe/{key}": value for key, value in self._monitor(self._trainer.model).items()}
        # Logging clears this flag, and the step's loss would go unlogged while other processes wait for it.
        should_log = control.should_log
        with random_state_kept(args.device):
            self._trainer.log(scores)
        control.should_log = should_log
