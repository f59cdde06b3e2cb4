"""The folder of a pre-training run: checkpoints while it lasts, and a model folder once it ends."""

import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from transformers import TrainerState
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR
from transformers.utils import CONFIG_NAME

from cmc_eval.cmc.encoder.config import CMCConfig
from cmc_eval.cmc.encoder.model import CMCModel
from cmc_eval.core.runtime.processes import Processes
from cmc_eval.encoders.families.transformers_loading import quiet_transformers
from cmc_eval.errors import InputError
from cmc_eval.files.atomic import LOCK, drafting, locked, remove_leftovers, write_text

logger = logging.getLogger(__name__)

_LOG = "training_log.json"


def refuse_used_folder(out: Path, *, resume: bool) -> None:
    if not out.exists():
        return
    if not out.is_dir():
        raise InputError(f"{out} is a file. Give a new or empty folder as --out.")
    remove_leftovers(out)
    if _holds_run(out):
        if not resume:
            raise InputError(f"{out} already holds a run. Continue it with --resume, or choose another --out.")
    elif any(file.name != LOCK for file in out.iterdir()):
        raise InputError(f"{out} holds files that are not a pre-training run's. Give a new or empty folder as --out.")


@contextmanager
def claimed(out: Path, processes: Processes, *, resume: bool) -> Iterator[None]:
    """Keep other runs out of the folder until the block ends."""

    def claim() -> None:
        out.mkdir(parents=True, exist_ok=True)
        try:
            lock.enter_context(locked(out, wait=False))
        except TimeoutError:
            raise InputError(f"Another pre-training run is writing to {out}. Choose another --out.") from None
        refuse_used_folder(out, resume=resume)  # again: another run may have come and gone while the data loaded

    with ExitStack() as lock:
        processes.on_main(claim)
        yield


def is_finished(out: Path, config: CMCConfig) -> bool:
    """Return whether `out` holds a finished run, which must have had the same data and settings."""
    if not (out / CONFIG_NAME).exists():
        return False
    _refuse_other_run(out, config)
    return True


def last_checkpoint(out: Path, config: CMCConfig) -> Path | None:
    """Return the newest whole checkpoint, which must come from a run with the same data and settings."""
    for folder in _checkpoints_newest_first(out):
        try:
            TrainerState.load_from_json(str(folder / TRAINER_STATE_NAME))  # the last file that Trainer writes
        except (OSError, json.JSONDecodeError):
            logger.warning("Passing over %s, which was cut short while it was being written.", folder)
            continue
        _refuse_other_run(folder, config)
        return folder
    return None


@quiet_transformers()
def save_final(out: Path, model: CMCModel, history: list[dict[str, float]]) -> None:
    write_text(out / _LOG, json.dumps(history, indent=1))
    with drafting(out / "model") as draft:
        model.save_pretrained(draft)
        # The configuration goes last, because it marks the run as finished.
        for file in sorted(draft.iterdir(), key=lambda file: file.name == CONFIG_NAME):
            file.replace(out / file.name)


def _holds_run(out: Path) -> bool:
    """Return whether the folder is a pre-training run's.

    Other programs use the same names, and resuming would write over their checkpoints and weights.
    """
    checkpoints = _checkpoints_newest_first(out)
    has_our_log = _is_our_log(out / _LOG)
    for folder in [out, *checkpoints]:
        has_weights = any(folder.glob("*.safetensors")) or any(folder.glob("*.bin"))
        if (folder / CONFIG_NAME).exists():
            if not _is_ours_or_cut_short(folder / CONFIG_NAME):
                return False
        elif has_weights:
            # The final weights arrive after the log and before their configuration; a checkpoint's, after it.
            was_saving_final_model = folder == out and has_our_log
            if not was_saving_final_model:
                return False
    if (out / _LOG).exists():
        return has_our_log
    return bool(checkpoints)


def _is_ours_or_cut_short(config: Path) -> bool:
    try:
        stored = json.loads(config.read_bytes())
    except ValueError:
        return True
    return isinstance(stored, dict) and stored.get("model_type") == CMCConfig.model_type


def _is_our_log(log: Path) -> bool:
    try:
        lines = json.loads(log.read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(lines, list) and all(isinstance(line, dict) and "step" in line for line in lines)


def _checkpoints_newest_first(out: Path) -> list[Path]:
    # transformers' `get_last_checkpoint` gives only the newest, which may be cut short, and its `sort_checkpoints`
    # also takes a user's "checkpoint-500.bak" for one.
    steps = {}
    for folder in out.glob(f"{PREFIX_CHECKPOINT_DIR}-*"):
        step = folder.name.removeprefix(f"{PREFIX_CHECKPOINT_DIR}-")
        if step.isdecimal():
            steps[folder] = int(step)
    return sorted(steps, key=lambda folder: steps[folder], reverse=True)


def _refuse_other_run(folder: Path, config: CMCConfig) -> None:
    stored = _run_settings(CMCConfig.from_pretrained(folder))
    changes = []
    for name, value in _run_settings(config).items():
        if stored.get(name) != value:
            changes.append(f"{name} was {stored.get(name)} and is now {value}")
    if changes:
        raise InputError(
            f"{folder} comes from another run: {'; '.join(changes)}. "
            "Resume with the same data and settings, or choose another --out."
        )


def _run_settings(config: CMCConfig) -> dict[str, object]:
    """Return all that shapes a run's weights, with the types that it has once it is stored."""
    settings = config.network_settings() | (config.pretraining or {})
    return json.loads(json.dumps(settings))
