"""A model that returns its input, and a script that evaluates it on two processes."""

import json
import multiprocessing
import os
import sys
from pathlib import Path

import torch
from transformers import Trainer, TrainingArguments

from cmc_eval import load_metric, trainer_metrics


class Echo(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, logits, labels):
        return {"loss": self.weight.sum(), "logits": logits}


def hit_rows(hits):
    return [{"logits": torch.tensor([0.0, 1.0]), "labels": hit} for hit in hits]


def evaluate_with(model, rows, hook, folder, *, preprocess=False, collator=None, batch_size=2, **arguments):
    quiet = {"use_cpu": True, "disable_tqdm": True, "report_to": "none"}
    return Trainer(
        model,
        TrainingArguments(folder, per_device_eval_batch_size=batch_size, **quiet, **arguments),
        data_collator=collator,
        train_dataset=rows,
        eval_dataset=rows,
        compute_metrics=hook,
        preprocess_logits_for_metrics=hook.preprocess if preprocess else None,
    )


def _striped_mask(height):
    stripes = torch.nn.functional.one_hot(torch.arange(height) % 2).T[..., None].repeat(1, 1, 2).float()
    return {"logits": stripes, "labels": stripes.argmax(dim=0).repeat_interleave(2, 0).repeat_interleave(2, 1)}


def _run(rank, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    rows, hook = hit_rows([1, 1, 1, 0, 0]), trainer_metrics("topk_accuracy")
    hits = [
        evaluate_with(Echo(), rows, hook, folder, preprocess=preprocess, batch_eval_metrics=batched).evaluate()
        for preprocess in (False, True)
        for batched in (False, True)
    ]
    rows, hook = [_striped_mask(2), _striped_mask(5)], trainer_metrics("mean_iou", num_labels=2)
    masks = evaluate_with(Echo(), rows, hook, folder, preprocess=True, batch_size=1).evaluate()
    metric = load_metric("topk_accuracy", num_process=2, process_id=rank, cache_dir=folder)
    module = metric.compute(predictions=[0], references=[rank])
    if rank == 0:
        Path(folder, "results.json").write_text(json.dumps({"hits": hits, "masks": masks, "module": module}))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    import evaluate  # noqa: F401 - imported once, before the fork

    workers = [multiprocessing.get_context("fork").Process(target=_run, args=(rank, sys.argv[1])) for rank in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
        worker.kill()
    sys.exit(any(worker.exitcode for worker in workers))
