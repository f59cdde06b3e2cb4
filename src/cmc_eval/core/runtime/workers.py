"""How many decoding processes a GPU gets when the user names no number."""

import logging
import multiprocessing
import os
import shutil
import sys
from pathlib import Path

logger = logging.getLogger(__name__)

_MOST = 24
_SHARED_MEMORY = Path("/dev/shm")
_SHARED_BYTES_EACH = 128 << 20  # two batches ahead, and the one in use


def default_workers(processes_here: int) -> int:
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    if method != "fork" and Path(sys.argv[0]).stem != "cmc-eval":
        logger.warning(
            "Decoding without worker processes, as here each would run your script again. For speed, put its work "
            'under `if __name__ == "__main__":` and give workers=N.'
        )
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    wanted = min(max(cores // processes_here - 1, 1), _MOST)
    if not _SHARED_MEMORY.is_dir():
        return wanted
    fitting = shutil.disk_usage(_SHARED_MEMORY).free // (_SHARED_BYTES_EACH * processes_here)
    if fitting < wanted:
        logger.warning(
            "Decoding with %d worker processes, not %d: %s is small. For speed, enlarge it (docker --shm-size 8g).",
            *(fitting, wanted, _SHARED_MEMORY),
        )
    return min(wanted, fitting)
