"""sweep: a run for each checkpoint, of which validation chooses one."""

import logging
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from cmc_eval.core.options.groups import PathLike
from cmc_eval.core.options.option import refuse
from cmc_eval.core.runtime.processes import Processes
from cmc_eval.core.score import Score
from cmc_eval.data.load import DatasetSource
from cmc_eval.encoders.families.peft_adapter import ADAPTER_CONFIG
from cmc_eval.engine.engine import evaluate, prepare, set_up
from cmc_eval.engine.identity import run_identity
from cmc_eval.errors import InputError
from cmc_eval.files.listing import entries, naturally, suffix
from cmc_eval.report.result import Result
from cmc_eval.report.run_folder import PREVIOUS, REPORT, SWEEP_RECORD, claimed, holds_run
from cmc_eval.report.sweep import Sweep, require_sweep_folder
from cmc_eval.suites.stamps import finished_run, mark_finished

logger = logging.getLogger(__name__)

_SUFFIXES = frozenset({".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar"})
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_PROCESSOR = "preprocessor_config.json"


class _Checkpoint(NamedTuple):
    given: str
    name: str  # of its run's folder

    def source(self, encoder: PathLike) -> tuple[PathLike, dict[str, object]]:
        """The encoder and the options that load it. A model's folder is an encoder of its own.

        But a Trainer's may lack the image processor, which the encoder then gives.
        """
        path, gives_one = Path(self.given), (Path(encoder) / _PROCESSOR).is_file() or not Path(encoder).exists()
        needs_one = not (path / _PROCESSOR).is_file() and any((path / name).is_file() for name in _WEIGHT_FILES)
        if (path / "config.json").is_file() and not (needs_one and gives_one):
            return path, {}
        return encoder, {"weights": next((path / name for name in _WEIGHT_FILES if (path / name).is_file()), path)}


def sweep(
    encoder: PathLike, weights: PathLike | Sequence[PathLike], dataset: DatasetSource, *, out: PathLike, **options: Any
) -> Sweep:
    """Probe each checkpoint into a folder of `out`, and choose one on validation. Finished runs are not made again.

    A checkpoint that fails is named in the result's `failures`, and the others go on. If it finished
    earlier, or if all fail, an earlier `sweep.json` and report stay as they are.

    Args:
        encoder: The checkpoints' architecture, as `FrozenEncoder.from_pretrained` takes it.
        weights: Checkpoint files, model or adapter folders, or folders of those. They are put in natural order.
        dataset: A `DatasetDict`, or what `load_dataset` takes.
        **options: Those of `probe`.
    """
    folder, checkpoints = Path(out), _checkpoints([weights] if isinstance(weights, str | os.PathLike) else weights)
    require_sweep_folder(folder)
    if not isinstance(encoder, str | os.PathLike):
        raise InputError(f"encoder: expected the architecture's name or folder, got a {type(encoder).__name__}.")
    processes, deciding = _check_run(encoder, dataset, options)
    runs, failures = {}, {}
    with ExitStack() as held:
        processes.on_main(lambda: held.enter_context(claimed(folder)))
        for number, checkpoint in enumerate(checkpoints, 1):
            logger.info("[%d/%d] %s.", number, len(checkpoints), checkpoint.given)
            source, loading = checkpoint.source(encoder)
            try:
                runs[checkpoint.given] = _run(source, dataset, folder / checkpoint.name, options | loading)
            except Exception as error:  # one damaged file, or one model's bug, must not cost the other runs
                is_explained = isinstance(error, InputError | OSError)
                cause = str(error) if is_explained else f"{type(error).__name__}: {error}"
                failures[checkpoint.given] = cause
                logger.error("%s failed: %s The others go on.", checkpoint.given, cause, exc_info=not is_explained)
        failed = [folder / checkpoint.name for checkpoint in checkpoints if checkpoint.given in failures]
        would_lose_runs = processes.on_main(
            lambda: (folder / SWEEP_RECORD).exists() and (not runs or any(map(holds_run, failed)))
        )
        found = Sweep(runs, failures, deciding, is_saved=not would_lose_runs)
        if found.is_saved:
            processes.on_main(lambda: found.save(folder))
    return found


def _check_run(encoder: PathLike, dataset: DatasetSource, options: Mapping[str, object]) -> tuple[Processes, Score]:
    """Refuse a run that could not choose fairly. Returns its processes, and the score that chooses."""
    method = prepare("probe", encoder, dataset, options)
    refuse(method.options, ("folds", "all_splits"), "to a sweep, as the items that validate would also be scored")
    if method.trains and set_up(method)[0][0].folds[0].plan.validation is None:
        raise InputError(
            "A sweep chooses on validation, and this run has none. Add data, or leave out few-shot options."
        )
    return method.job.runtime.processes, method.target.deciding


def _run(encoder: PathLike, dataset: DatasetSource, folder: Path, options: Mapping[str, object]) -> Result:
    """The checkpoint's run, which is made unless `folder` holds it."""
    identity = run_identity(prepare("probe", encoder, dataset, options))
    processes = Processes.current()
    if finished := processes.on_main(lambda: finished_run(folder, identity)):
        logger.info("%s: finished earlier.", folder)
        return finished
    result = evaluate("probe", encoder, dataset, folder, options)
    processes.on_main(lambda: mark_finished(folder, identity, result))
    return replace(result, probe=None, sections=[])  # as a loaded one: the probe holds a whole encoder


def _checkpoints(given: Sequence[PathLike]) -> list[_Checkpoint]:
    paths = []
    for path in (os.fspath(entry) for entry in given):
        if not Path(path).exists():
            raise InputError(f"--weights {path} does not exist. Correct it, or leave it out.")
        if Path(path).is_dir() and (inside := _checkpoints_in(path)):
            paths += inside
        elif Path(path).is_dir() and not _is_model_folder(Path(path)):
            raise InputError(
                f"{path} holds no checkpoints. Give .pt, .pth, .ckpt or .safetensors files, or model folders."
            )
        else:
            paths.append(path)
    if not (paths := sorted({os.path.abspath(path): path for path in paths}.values(), key=naturally)):  # noqa: PTH100
        raise InputError("weights is empty. Give the checkpoints, or their folder.")
    names = [Path(path).absolute().name for path in paths]
    for form in (_stem, lambda path: f"{path.parent.name}-{path.name}"):
        better = [re.sub(r"[^\w.+=-]+", "-", form(Path(path).absolute())).strip(".") for path in paths]
        counts = Counter(name.casefold() for name in better)
        if max(counts.values()) == 1 and all(better) and not counts.keys() & {SWEEP_RECORD, REPORT, PREVIOUS}:
            return [*map(_Checkpoint, paths, better)]
    return [
        _Checkpoint(path, f"{number}-{name}") for number, (path, name) in enumerate(zip(paths, names, strict=True), 1)
    ]


def _stem(path: Path) -> str:
    return path.stem if suffix(path) in _SUFFIXES else path.name


def _checkpoints_in(folder: str) -> list[str]:
    """A model's folder may also hold those of its training, as `pretrain` leaves them."""
    models = [entry.path for entry in entries(folder) if entry.is_dir() and _is_model_folder(Path(entry.path))]
    if _is_model_folder(Path(folder)):
        return [*models, folder] if models else []
    return [*models, *(entry.path for entry in entries(folder) if entry.is_file() and suffix(entry.name) in _SUFFIXES)]


def _is_model_folder(path: Path) -> bool:
    has_weights = any((path / name).is_file() for name in (*_WEIGHT_FILES, "model.safetensors.index.json"))
    return has_weights or (path / ADAPTER_CONFIG).is_file()
