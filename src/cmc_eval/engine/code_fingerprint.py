"""A hash of someone else's class, function or estimator, so that a run is made again when that has been edited."""

import functools
import sys
from pathlib import Path

import xxhash
from datasets.fingerprint import Hasher

from cmc_eval.errors import explained


def code_fingerprint(value: object) -> str:
    """The hash covers the object's own state, and every source file of the package that defines it."""
    with explained(f"Cannot tell whether {value!r:.60} has changed", "Define it in a module, or make it picklable."):
        digest = xxhash.xxh3_128(Hasher.hash(value).encode())
    for package in sorted(_packages_of(value)):
        digest.update(_source_hash(package))
    return digest.hexdigest()


def _packages_of(value: object) -> set[str]:
    if isinstance(value, functools.partial):
        return _packages_of(value.func)
    if isinstance(value, list):
        return {package for part in value for package in _packages_of(part)}
    parts = [value]
    if hasattr(value, "get_params") and not isinstance(value, type):
        parts += value.get_params().values()  # such as a pipeline's steps
    modules = {getattr(part, "__module__", None) for part in parts}
    return {module.partition(".")[0] for module in modules if module}


@functools.cache  # a process runs the code that it imported, whatever happens to the files afterwards
def _source_hash(package: str) -> bytes:
    module = sys.modules.get(package)
    files = [file for folder in getattr(module, "__path__", ()) for file in sorted(Path(folder).rglob("*.py"))]
    single_file = getattr(module, "__file__", None)
    if not files and single_file and Path(single_file).is_file():  # a notebook has none, and is hashed by value
        files = [Path(single_file)]
    digest = xxhash.xxh3_128()
    for file in files:
        digest.update(file.read_bytes())
    return digest.digest()
