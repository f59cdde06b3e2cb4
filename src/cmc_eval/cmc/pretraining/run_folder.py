"""The folder of a pre-training run: checkpoints while it lasts, and a model folder once it ends."""

import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from transformers import TrainerState

from cmc_eval.cmc.encoder.config import CMCConfig
from cmc_eval.cmc.encoder.model import CMCModel
from cmc_eval.core.runtime.processes import Processes
from cmc_eval.encoders.families.transformers_loading import quiet_transformers
from cmc_eval.errors import InputError
from cmc_eval.files.atomic import LOCK, drafting, locked, remove_leftovers, write_text

logger = logging.getLogger(__name__)

_CONFIG = "config.json"
_LOG = "training_log.json"
_WHERE_UNSTATED = {"optimizer": "sgd", "warmup": 0.0, "frame_scale": 1.0}  # by runs of the first release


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
    """The folder is this run's alone while it trains."""

    def claim() -> None:
        out.mkdir(parents=True, exist_ok=True)
        try:
            held.enter_context(locked(out, wait=False))
        except TimeoutError:
            raise InputError(f"Another pre-training run is writing to {out}. Choose another --out.") from None
        refuse_used_folder(out, resume=resume)  # again: another run may have come and gone while the data loaded

    with ExitStack() as held:
        processes.on_main(claim)
        yield


def is_finished(out: Path, config: CMCConfig) -> bool:
    if not (out / _CONFIG).exists():
        return False
    _refuse_other_run(out, config)
    return True


def last_checkpoint(out: Path, config: CMCConfig) -> Path | None:
    """The newest whole checkpoint, which must come from a run with the same data and settings."""
    for folder in _checkpoints(out):
        try:
            TrainerState.load_from_json(str(folder / "trainer_state.json"))  # the last file that Trainer writes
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
        for file in sorted(draft.iterdir(), key=lambda file: file.name == _CONFIG):
            file.replace(out / file.name)


def _holds_run(out: Path) -> bool:
    """Other programs use the same names, and resuming would write over their checkpoints and weights."""
    checkpoints = _checkpoints(out)
    for folder in [out, *checkpoints]:
        has_weights = any(folder.glob("*.safetensors")) or any(folder.glob("*.bin"))
        if (folder / _CONFIG).exists() and not _is_ours_or_cut_short(folder / _CONFIG):
            return False
        # The final weights arrive after the log and before their configuration; a checkpoint's, after it.
        if has_weights and not (folder / _CONFIG).exists() and not (folder == out and _is_our_log(out / _LOG)):
            return False
    return _is_our_log(out / _LOG) if (out / _LOG).exists() else bool(checkpoints)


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


def _checkpoints(out: Path) -> list[Path]:
    steps = {folder: folder.name.removeprefix("checkpoint-") for folder in out.glob("checkpoint-*")}
    return sorted((folder for folder in steps if steps[folder].isdecimal()), key=lambda folder: -int(steps[folder]))


def _refuse_other_run(folder: Path, config: CMCConfig) -> None:
    before, now = _choices(CMCConfig.from_pretrained(folder)), _choices(config)
    changes = [f"{name} was {before.get(name)} and is now {now[name]}" for name in now if before.get(name) != now[name]]
    if changes:
        raise InputError(
            f"{folder} comes from another run: {'; '.join(changes)}. "
            "Resume with the same data and settings, or choose another --out."
        )


def _choices(config: CMCConfig) -> dict[str, object]:
    return json.loads(json.dumps(config.choices() | _WHERE_UNSTATED | (config.pretraining or {})))
