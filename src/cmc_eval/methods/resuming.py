"""Lets a long training of heads go on after a kill: each epoch's state is kept in the cache until the run ends."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file

from cmc_eval.core.record_parts import Params
from cmc_eval.models.trainer import LinearProbeTrainer

logger = logging.getLogger(__name__)

_HEADS = "heads.safetensors"
_SELECTION = "selection.json"


class SavedHead(NamedTuple):
    params: Params
    tensors: dict[str, torch.Tensor]


class SavedSelection(NamedTuple):
    best: dict[str, SavedHead]  # by layer
    diverged: list[str]


class ResumingTrainer(LinearProbeTrainer):
    """Its checkpoints hold the heads in training and the best so far, and not the frozen encoder."""

    current_selection: Callable[[], SavedSelection]

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        if not self.args.should_save:
            return
        selection = self.current_selection()
        tensors = {f"heads/{key}": value for key, value in self.model.heads.state_dict().items()}
        for index, head in enumerate(selection.best.values()):
            tensors.update({f"{index}/{key}": value for key, value in head.tensors.items()})
        stored = {
            "params": {layer: head.params for layer, head in selection.best.items()},
            "diverged": selection.diverged,
        }

        folder = Path(output_dir or self.args.output_dir)
        folder.mkdir(parents=True, exist_ok=True)
        save_file({key: value.detach().cpu().clone() for key, value in tensors.items()}, folder / _HEADS)
        (folder / _SELECTION).write_text(json.dumps(stored), encoding="utf-8")

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: torch.nn.Module | None = None) -> None:
        tensors = load_file(Path(resume_from_checkpoint) / _HEADS)
        self.model.heads.load_state_dict(_with_prefix(tensors, "heads"))


def last_checkpoint(folder: Path) -> tuple[Path, SavedSelection] | None:
    """Return the newest checkpoint that was written whole, with its best heads."""
    checkpoints = sorted(folder.glob("checkpoint-*"), key=lambda path: int(path.name.rpartition("-")[2]))
    for checkpoint in reversed(checkpoints):
        try:
            json.loads((checkpoint / "trainer_state.json").read_bytes())  # the last file that Trainer writes
            torch.load(checkpoint / "optimizer.pt", map_location="cpu", weights_only=True)
            tensors = load_file(checkpoint / _HEADS)
            stored = json.loads((checkpoint / _SELECTION).read_bytes())
        except Exception:  # a file that was cut short can raise anything
            logger.warning("Passing over %s, which was cut short while it was being written.", checkpoint)
            continue
        best = {}
        for index, (layer, params) in enumerate(stored["params"].items()):
            best[layer] = SavedHead(params, _with_prefix(tensors, str(index)))
        return checkpoint, SavedSelection(best, stored["diverged"])
    return None


def _with_prefix(tensors: dict[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    return {key.partition("/")[2]: value for key, value in tensors.items() if key.startswith(f"{prefix}/")}
