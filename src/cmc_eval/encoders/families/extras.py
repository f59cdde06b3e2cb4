"""Imports the libraries that only some encoders need."""

import importlib
from typing import Any

from cmc_eval.errors import InputError


def optional_library(module: str, *, extra: str, needed_by: str) -> Any:
    """Return the module, or raise an error that names the extra which installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f'{needed_by} needs {module}, which is not installed. Run: pip install ".[{extra}]"'
        ) from error
