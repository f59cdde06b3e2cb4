"""Where everything that can be rebuilt is kept."""

import os
from pathlib import Path


def cache_root(cache_dir: str | os.PathLike[str] | None = None) -> Path:
    """Return `cache_dir` if given, else `CMC_EVAL_CACHE`, else `cmc-eval` in the user's cache folder."""
    given_folder = cache_dir or os.environ.get("CMC_EVAL_CACHE")
    if given_folder:
        return Path(given_folder).expanduser()
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(user_cache) / "cmc-eval"
