"""Lets a long training of heads go on after a kill: each epoch's state is kept in the cache until the run ends."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from cmc_eval.models.trainer import LinearProbeTrainer

logger = logging.getLogger(__name__)

_HEADS, _BALLOT = "heads.safetensors", "ballot.json"
# By layer, the best head so far and what tells it from its rivals; and the heads that diverged.
Standing = tuple[dict[str, tuple[dict[str, Any], dict[str, torch.Tensor]]], list[str]]


class ResumingTrainer(LinearProbeTrainer):
    """Its checkpoints hold the heads and the standing of the ballot, and not the frozen encoder."""

    standing: Callable[[], Standing]

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        if not self.args.should_save:
            return
        folder, (best, diverged) = Path(output_dir or self.args.output_dir), self.standing()
        tensors = {f"heads/{key}": value for key, value in self.model.heads.state_dict().items()}
        tensors |= {f"{at}/{key}": value for at, (_, own) in enumerate(best.values()) for key, value in own.items()}
        folder.mkdir(parents=True, exist_ok=True)
        save_file({key: value.detach().cpu().clone() for key, value in tensors.items()}, folder / _HEADS)
        chosen = {layer: settings for layer, (settings, _) in best.items()}
        (folder / _BALLOT).write_text(json.dumps({"chosen": chosen, "diverged": diverged}), encoding="utf-8")

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: torch.nn.Module | None = None) -> None:
        self.model.heads.load_state_dict(_under(load_file(Path(resume_from_checkpoint) / _HEADS), "heads"))


def last_standing(folder: Path) -> tuple[Path, Standing] | None:
    """Of the newest checkpoint that was written whole."""
    for checkpoint in sorted(folder.glob("checkpoint-*"), key=lambda each: -int(each.name.rpartition("-")[2])):
        try:
            json.loads((checkpoint / "trainer_state.json").read_bytes())  # the last file that Trainer writes
            torch.load(checkpoint / "optimizer.pt", map_location="cpu", weights_only=True)
            tensors, ballot = load_file(checkpoint / _HEADS), json.loads((checkpoint / _BALLOT).read_bytes())
        except Exception:  # a file that was cut short can raise anything
            logger.warning("Passing over %s, which was cut short while it was being written.", checkpoint)
            continue
        best = {
            layer: (chosen, _under(tensors, str(at))) for at, (layer, chosen) in enumerate(ballot["chosen"].items())
        }
        return checkpoint, (best, ballot["diverged"])
    return None


def _under(tensors: dict[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    return {key.partition("/")[2]: value for key, value in tensors.items() if key.startswith(f"{prefix}/")}
