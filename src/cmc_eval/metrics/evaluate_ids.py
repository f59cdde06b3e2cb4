"""Makes `evaluate.load("cmc/<name>")` give the installed modules, without importing evaluate to do so.

Left to itself, evaluate would download and run whatever the Hub serves under that id.
"""

import functools
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_LOADING = "evaluate.loading"


def register_metrics() -> None:
    """Answer our ids: now if evaluate has been imported, and else when it is. Every other id is left to evaluate."""
    if loading := sys.modules.get(_LOADING):
        _answer_our_ids(loading)
    elif not any(isinstance(finder, _LoadingFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _LoadingFinder())


def _answer_our_ids(loading: Any) -> None:
    stock = loading.evaluation_module_factory
    if getattr(stock, "answers_cmc_ids", False):
        return

    # evaluate has no registry. `load` looks this function up on each call, however `load` itself was imported.
    @functools.wraps(stock)
    def factory(path: str, *args: Any, **kwargs: Any) -> Any:
        from .catalog import NAMESPACE, SCORERS  # here, as it imports NumPy

        namespace, _, name = str(path).partition("/")
        if namespace != NAMESPACE or name not in SCORERS:
            return stock(path, *args, **kwargs)
        if kwargs.get("revision") is not None:
            raise ValueError(f"With cmc_eval imported, {path} is the installed module, which has no `revision`.")
        return loading.ImportableModule(f"{__package__}.{name}", hash="installed")

    factory.answers_cmc_ids = True  # type: ignore[attr-defined]
    loading.evaluation_module_factory = factory


class _LoadingFinder:
    """Finds `evaluate.loading` as the finders after it would, and gives it a loader that also registers our ids."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _LOADING:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        for finder in later_finders:
            if not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                spec.loader = _RegisteringLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _RegisteringLoader:
    """Runs `evaluate.loading` with its own loader, and then registers our ids in it."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = self._loader
        module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _answer_our_ids(module)
