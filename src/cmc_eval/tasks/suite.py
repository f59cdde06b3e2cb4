"""Runs a suite: loads everything first, skips what is finished, goes on past failures, and compares."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import xxhash

from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.image_text import ImageTextEncoder
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.files.atomic import write_text
from cmc_eval.loaders.facts import describe
from cmc_eval.loaders.load import load_dataset
from cmc_eval.results.comparison import compare_runs
from cmc_eval.results.comparison_runs import read_run
from cmc_eval.results.record import Result
from cmc_eval.results.run_folder import RECORD, require_writable
from cmc_eval.results.summary import printable
from cmc_eval.tasks.options import DATASET_OPTIONS, ENCODER_OPTIONS
from cmc_eval.tasks.probe import probe
from cmc_eval.tasks.retrieval.setup import RetrieveOptions
from cmc_eval.tasks.retrieve import retrieve
from cmc_eval.tasks.suite_file import PROBE_OPTIONS, ZERO_SHOT, SuiteEntry

logger = logging.getLogger(__name__)

_STAMP = "suite_stamp.json"
_COMPARISONS = ("comparison.html", "comparison.md", "comparison.csv", "comparison.tex")
# These change no score, or are covered by the fingerprint of what they point at.
_UNSTAMPED = ("batch_size", "workers", "cache_dir", "device", "data_dir", "weights")


@dataclass(frozen=True)
class _Checked:
    task: Callable[..., Result]
    options: dict[str, Any]
    recipe: dict[str, Any]  # all that decides the run's scores


class Suite:
    """Making one loads each dataset and encoder, so that what cannot work is named before any long run."""

    def __init__(self, entries: Sequence[SuiteEntry], out: Path) -> None:
        require_writable(out)
        self.entries, self.out = entries, out
        self.failures: dict[Path, str] = {}
        self._loaded: dict[str, Any] = {}
        self._checked: dict[Path, _Checked] = {}
        logger.info("Checking %d runs.", len(entries))
        for entry in entries:
            with self._noting_failure(entry):
                self._checked[entry.folder] = self._check(entry)

    def describe(self) -> str:
        return "\n".join(printable(f"{self.out / entry.folder}: {self._state(entry)}") for entry in self.entries)

    def run(self) -> str:
        """The comparison, which is also written to `out`, and the failures."""
        for number, entry in enumerate(self.entries, 1):
            state = self._state(entry)
            if entry.folder not in self.failures:
                logger.info("[%d/%d] %s: %s.", number, len(self.entries), entry, state)
            if state == "to run":
                with self._noting_failure(entry):
                    self._run_one(entry)
        return self._conclusion()

    def _check(self, entry: SuiteEntry) -> _Checked:
        def given(*names: str) -> dict[str, Any]:
            return {name: entry.options[name] for name in names if name in entry.options}

        task, data = self._once(_inspect_dataset, entry.dataset, given(*DATASET_OPTIONS, "cache_dir"))
        trains = task != "retrieval" and entry.options.get("protocol") != ZERO_SHOT
        options = given(*(PROBE_OPTIONS if trains else (each.name for each in fields(RetrieveOptions))))
        if unused := [key for key, value in entry.options.items() if key not in options and value != ZERO_SHOT]:
            doing = "trains a probe" if trains else "trains no probe"
            logger.warning("%s %s, so it does not use %s.", entry, doing, ", ".join(unused))
        loading = given(*ENCODER_OPTIONS, "image_size", "seed")
        weights, layers = self._once(_inspect_encoder, entry.encoder, {"with_text": not trains, **loading})
        for layer in options.get("layers", "last").split(","):
            if layer not in layers:
                raise unknown_name("layer", layer, layers)
        stamped = {key: value for key, value in options.items() if key not in _UNSTAMPED}
        return _Checked(probe if trains else retrieve, options, {"encoder": weights, "data": data, "options": stamped})

    def _once(self, inspect: Callable[..., Any], source: str, options: dict[str, Any]) -> Any:
        key = json.dumps([inspect.__name__, source, options], sort_keys=True)
        if key not in self._loaded:
            self._loaded[key] = inspect(source, **options)
        return self._loaded[key]

    def _state(self, entry: SuiteEntry) -> str:
        if entry.folder in self.failures:
            return self.failures[entry.folder]
        try:
            Result.load(self.out / entry.folder)
            is_finished = (self.out / entry.folder / _STAMP).read_bytes() == self._stamp(entry).encode()
        except (InputError, OSError):
            is_finished = False
        return "finished earlier" if is_finished else "to run"

    def _stamp(self, entry: SuiteEntry) -> str:
        record = xxhash.xxh3_128_hexdigest((self.out / entry.folder / RECORD).read_bytes())
        return json.dumps({**self._checked[entry.folder].recipe, "record": record}, sort_keys=True)

    def _run_one(self, entry: SuiteEntry) -> None:
        folder = self.out / entry.folder
        checked = self._checked[entry.folder]
        checked.task(entry.encoder, entry.dataset, out=folder, **checked.options)
        write_text(folder / _STAMP, self._stamp(entry))

    @contextmanager
    def _noting_failure(self, entry: SuiteEntry) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # one model's bug, or a full device, must not cost the other runs
            is_explained = isinstance(error, InputError | OSError)
            cause = error if is_explained else f"{type(error).__name__}: {error}"
            self.failures[entry.folder] = f"{entry} failed: {cause}"
            logger.error("%s The other runs go on.", self.failures[entry.folder], exc_info=not is_explained)

    def _conclusion(self) -> str:
        done = [entry for entry in self.entries if entry.folder not in self.failures]
        tally = f"{len(done)} of {len(self.entries)} runs finished."
        if not done:
            return "\n".join([*map(printable, self.failures.values()), tally])
        runs = []
        for entry in done:
            result = Result.load(self.out / entry.folder)
            dataset = entry.dataset_name + " (partial)" * result.dataset["partial"]
            runs.append(replace(read_run(result), name=entry.encoder_name, dataset=dataset))
        comparison = compare_runs(runs)
        comparison.notes.extend(self.failures.values())
        for name in _COMPARISONS:
            comparison.save(self.out / name)
        return f"{comparison}\n\n{tally} Comparison: {self.out / _COMPARISONS[0]}"


def _inspect_dataset(source: str, **options: Any) -> tuple[str, dict[str, str]]:
    data = load_dataset(source, **options)
    return describe(data).task, {str(name): split._fingerprint for name, split in data.items()}


def _inspect_encoder(source: str, *, with_text: bool, **options: Any) -> tuple[list[Any], list[str]]:
    encoder = (ImageTextEncoder if with_text else FrozenEncoder).from_pretrained(source, **options)
    identity = [encoder.weights_fingerprint(), encoder.preprocessing.to_dict(), with_text]
    return identity, [*encoder.layer_names, "last", "all"]
