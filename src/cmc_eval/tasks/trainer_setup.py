"""Runs a Trainer inside a task: on the job's device, with nothing on stdout and no trace left behind."""

import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

from cmc_eval.errors import InputError
from cmc_eval.features import processes
from cmc_eval.features.runtime import Runtime


@contextmanager
def training_arguments(runtime: Runtime, seed: int, batch_size: int, **settings: Any) -> Iterator[TrainingArguments]:
    """`batch_size` is the total over all processes. The caller's random state is restored afterwards."""
    if batch_size % processes.world_size():
        raise InputError(
            f"--train-batch-size {batch_size} must be a multiple of the {processes.world_size()} processes."
        )
    if runtime.device.type == "cuda" and runtime.device.index != processes.local_rank():
        raise InputError(f"Trainer uses the first GPU that it sees. Choose {runtime.device} with CUDA_VISIBLE_DEVICES.")
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = [runtime.device] if runtime.device.type == "cuda" else []
    with tempfile.TemporaryDirectory() as scratch, torch.random.fork_rng(gpus):
        arguments = {
            "output_dir": scratch,
            "seed": seed,
            "per_device_train_batch_size": batch_size // processes.world_size(),
            "use_cpu": runtime.device.type == "cpu",
            "bf16": runtime.precision == "bf16",
            "fp16": runtime.precision == "fp16",
            "dataloader_num_workers": runtime.workers,
            "ddp_find_unused_parameters": False,
            "save_strategy": "no",
            "logging_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
        }
        try:
            yield TrainingArguments(**arguments | settings)
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def train_with_progress(trainer: Trainer) -> None:
    trainer.remove_callback(PrinterCallback)
    with tqdm(desc="Training", unit="step", disable=not processes.is_main()) as progress:
        trainer.add_callback(_Progress(progress))
        trainer.train()


class _Progress(TrainerCallback):
    def __init__(self, progress: tqdm) -> None:
        self.progress = progress

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.progress.total = state.max_steps
        self.progress.update()
