"""Brings every process's reduced batches to process 0 through a shared folder, for evaluate's `num_process`."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from .scorer import Reduced

_POLL_SECONDS = 0.02


class Exchange:
    """Process 0 posts a fresh token and the others answer under it, so a past round or a dead job is never read."""

    def __init__(self, folder: str, experiment_id: str, num_process: int, process_id: int, timeout: float) -> None:
        self.stem = f"{Path(folder, experiment_id)}-{num_process}"
        self.request = Path(f"{self.stem}.request")
        self.num_process = num_process
        self.process_id = process_id
        self.timeout = timeout
        self._seat_lock = ExitStack()
        self._is_seated = False

    def take_seat(self) -> None:
        """Claim this process's place until `leave`, so that two jobs with one `experiment_id` cannot mix."""
        from filelock import FileLock, Timeout  # installed with datasets

        if self._is_seated:
            return
        lock = FileLock(f"{self.stem}-{self.process_id}.lock", timeout=1, thread_local=False)
        try:
            self._seat_lock.enter_context(lock)
        except Timeout:
            raise ValueError(
                f"Another evaluation is using {self.stem} as process {self.process_id}. "
                "Give each its own `experiment_id`."
            ) from None
        self._is_seated = True

    def leave(self) -> None:
        self._seat_lock.close()
        self._is_seated = False

    def gather(self, parts: Sequence[Reduced]) -> list[Reduced] | None:
        """Return all processes' parts, in order, on process 0, and None on the others. Each waits for the rest."""
        self.take_seat()
        if self.process_id == 0:
            return [*parts, *self._collect()]
        self._answer(parts)
        return None

    def _collect(self) -> list[Reduced]:
        """Post a token, wait for every other process's answer, and return their parts."""
        token = uuid.uuid4().hex
        answers = {process: self._answer_path(token, process) for process in range(1, self.num_process)}
        draft = self.request.with_suffix(".draft")
        draft.write_text(token)
        draft.replace(self.request)
        try:
            for _ in self._until_timeout():
                missing = [process for process, path in answers.items() if not path.exists()]
                if not missing:
                    break
            if missing:
                raise self._timed_out(missing)
            parts = []
            for path in answers.values():
                parts += _load(path)
            return parts
        finally:
            for path in (self.request, *answers.values()):
                path.unlink(missing_ok=True)

    def _answer(self, parts: Sequence[Reduced]) -> None:
        """Save the parts under each token that is posted, until process 0 has taken them."""
        sent: list[Path] = []
        try:
            for _ in self._until_timeout():
                token = self._token()  # first: by the next round's token, this round's answer is gone
                if sent and not sent[-1].exists():
                    return
                if not token:
                    continue
                answer = self._answer_path(token, self.process_id)
                if answer not in sent:
                    sent.append(answer)
                    _save(parts, answer)
            raise self._timed_out([0])
        finally:
            for path in sent:
                path.unlink(missing_ok=True)

    def _token(self) -> str | None:
        try:
            return self.request.read_text()
        except FileNotFoundError:
            return None

    def _answer_path(self, token: str, process: int) -> Path:
        return Path(f"{self.stem}-{process}-{token}.npz")

    def _until_timeout(self) -> Iterator[None]:
        """Yield at once, and then after each short wait until the time is up."""
        deadline = time.monotonic() + self.timeout
        yield
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            yield

    def _timed_out(self, processes: list[int]) -> ValueError:
        return ValueError(
            f"Process {self.process_id} waited {self.timeout} s for process {', '.join(map(str, processes))}. Every "
            "process must call `compute`, with the same `cache_dir` and `experiment_id`; `timeout` sets the wait."
        )


def _save(parts: Sequence[Reduced], path: Path) -> None:
    draft = path.with_suffix(".draft")
    arrays = {}
    for index, part in enumerate(parts):
        for name, array in part.items():
            arrays[f"{index}.{name}"] = array
    with draft.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
    draft.replace(path)


def _load(path: Path) -> list[Reduced]:
    parts: dict[str, Reduced] = {}
    with np.load(path, allow_pickle=False) as arrays:
        for key in arrays.files:
            index, name = key.split(".")
            parts.setdefault(index, {})[name] = arrays[key]
    return list(parts.values())
