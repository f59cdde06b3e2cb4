"""Runs a Trainer inside a run: on its device, with nothing on stdout and no trace left behind."""

import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from tqdm.auto import tqdm
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainerState, TrainingArguments

from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.errors import InputError


@contextmanager
def training_arguments(runtime: Runtime, seed: int, batch_size: int, **settings: object) -> Iterator[TrainingArguments]:
    """Yield the arguments for a Trainer on the run's device. `batch_size` is the total over all processes."""
    processes = runtime.processes
    if batch_size % processes.size:
        raise InputError(f"--train-batch-size {batch_size} must be a multiple of the {processes.size} processes.")
    if runtime.device.type == "cuda" and runtime.device.index != processes.local_rank:
        raise InputError(f"Trainer uses the first GPU that it sees. Choose {runtime.device} with CUDA_VISIBLE_DEVICES.")
    with tempfile.TemporaryDirectory() as scratch, random_state_kept(runtime.device):
        defaults = {
            "output_dir": scratch,
            "seed": seed,
            "per_device_train_batch_size": batch_size // processes.size,
            "use_cpu": runtime.device.type == "cpu",
            "bf16": runtime.precision == "bf16",
            "fp16": runtime.precision == "fp16",
            "dataloader_num_workers": runtime.workers,
            "ddp_find_unused_parameters": False,
            "max_grad_norm": 0.0,  # a shared norm would tie each head's steps to the others'
            "save_strategy": "no",
            "logging_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
        }
        arguments = TrainingArguments(**defaults | settings)
        if not (arguments.bf16 or arguments.fp16):
            arguments.mixed_precision = "no"  # or it takes that of `accelerate launch`
        yield arguments


@contextmanager
def random_state_kept(device: torch.device) -> Iterator[None]:
    """Put the generators of Python, NumPy and torch back as they were when the block ends."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    if device.type == "cpu":
        torch_state_kept = torch.random.fork_rng([], device_type="cuda")
    else:
        torch_state_kept = torch.random.fork_rng([device], device_type=device.type)
    try:
        with torch_state_kept:
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def train_with_progress(trainer: Trainer, checkpoint: Path | None = None) -> None:
    trainer.remove_callback(PrinterCallback)
    with tqdm(desc="Training", unit="step", disable=not trainer.is_world_process_zero()) as progress:
        trainer.add_callback(_ProgressBarCallback(progress))
        trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)


class _ProgressBarCallback(TrainerCallback):
    def __init__(self, progress: tqdm) -> None:
        self.progress = progress

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: object, **unused: object) -> None:
        self.progress.total = state.max_steps
        self.progress.update(state.global_step - self.progress.n)
