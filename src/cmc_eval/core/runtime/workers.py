"""How many decoding processes a GPU gets when the user names no number."""

import logging
import multiprocessing
import os
import shutil
import sys
from pathlib import Path

logger = logging.getLogger(__name__)

_MOST_WORKERS = 24
_SHARED_MEMORY = Path("/dev/shm")
_SHARED_BYTES_PER_WORKER = 128 << 20  # two batches ahead, and the one in use


def default_workers(local_processes: int) -> int:
    """Return the number of workers for each of this machine's processes, by its cores and its shared memory."""
    start_method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    if start_method != "fork" and not _is_our_command():
        logger.warning(
            "Decoding without worker processes, as here each would run your script again. For speed, put its work "
            'under `if __name__ == "__main__":` and give workers=N.'
        )
        return 0
    wanted = min(max(_usable_cores() // local_processes - 1, 1), _MOST_WORKERS)
    if not _SHARED_MEMORY.is_dir():
        return wanted
    fitting = shutil.disk_usage(_SHARED_MEMORY).free // (_SHARED_BYTES_PER_WORKER * local_processes)
    if fitting < wanted:
        logger.warning(
            "Decoding with %d worker processes, not %d: %s is small. For speed, enlarge it (docker --shm-size 8g).",
            fitting,
            wanted,
            _SHARED_MEMORY,
        )
    return min(wanted, fitting)


def _is_our_command() -> bool:
    """Return whether the program is `cmc-eval` or `-m cmc_eval`, neither of which a new worker runs again."""
    program = Path(sys.argv[0])
    return program.stem == "cmc-eval" or program.parts[-2:] == ("cmc_eval", "__main__.py")


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
