"""The runs on the leaderboard: those in the folders that the owner names, or else those that we measured."""

import logging
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from cmc_eval import InputError, Result, compare

logger = logging.getLogger(__name__)

VARIABLE = "CMC_SPACE_LEADERBOARD"
NO_BENCHMARK = "No benchmark"
_MEASURED = Path(__file__).with_name("measured")


@dataclass(frozen=True)
class Board:
    runs: dict[str, dict[str, list[Result]]]  # by benchmark, with its version, and by task
    faults: list[str]  # what could not be read
    is_ours: bool


def read_board() -> Board:
    """A folder that cannot be read is named on the page, and the others are shown."""
    folders = [name.strip() for name in os.environ.get(VARIABLE, "").split(",") if name.strip()]
    records = {} if folders else {path: path.name for path in sorted(_MEASURED.glob("*.json"))}
    faults = []
    for name in folders:
        found = _records_in(Path(name).expanduser())
        if not found:
            faults.append(f"The owner's folder {Path(name).name} holds no run.")
        records |= found

    runs: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for path, name in records.items():
        try:
            result = Result.load(path)
            compare([result])  # refuses a record that no table could show
        except InputError:
            logger.exception("Cannot read %s.", path)
            faults.append(f"The owner's run {name} is damaged, and is left out. The Space's log says why.")
            continue
        result.folder = Path(name)
        if result.benchmark:
            benchmark = f"{result.benchmark['name']} version {result.benchmark['version']}"
            runs[benchmark][result.benchmark["task"]].append(result)
        else:
            runs[NO_BENCHMARK][result.dataset["name"]].append(result)
    in_order = sorted(runs, key=lambda benchmark: (benchmark == NO_BENCHMARK, benchmark))
    return Board({benchmark: dict(runs[benchmark]) for benchmark in in_order}, faults, is_ours=not folders)


def _records_in(folder: Path) -> dict[Path, str]:
    """Return each run's record and the name that visitors see. Runs that others replaced lie in previous/."""
    folder = folder.resolve()
    return {
        path: path.parent.relative_to(folder.parent).as_posix()
        for path in sorted(folder.rglob("result.json"))
        if "previous" not in path.relative_to(folder).parts
    }
