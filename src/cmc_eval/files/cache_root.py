"""Where everything that can be rebuilt is kept."""

import os
from pathlib import Path


def cache_root(cache_dir: str | os.PathLike[str] | None = None) -> Path:
    """`cache_dir` if given, else `CMC_EVAL_CACHE`, else `cmc-eval` in the user's cache folder."""
    chosen = cache_dir or os.environ.get("CMC_EVAL_CACHE")
    if chosen:
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cmc-eval"
