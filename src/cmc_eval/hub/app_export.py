"""Writes the Gradio app as a Space that holds this package, and publishes it."""

import configparser
import importlib.metadata
import re
import sys
from pathlib import Path

from huggingface_hub import SpaceCard

import cmc_eval
from cmc_eval.errors import InputError
from cmc_eval.hub.spaces import Upload, contents, space_id, upload_space, write_spaces

_PACKAGE = Path(cmc_eval.__file__).resolve().parent


def export_app(out: Path) -> Path:
    """Code is copied unchanged. Python, Gradio and the requirements are pinned to the versions installed here."""
    write_spaces({out: _space_files()})
    return out


def publish_app(namespace: str, name: str, *, private: bool = False, dry_run: bool = False) -> Upload:
    return upload_space(_space_files(), space_id(namespace, name), private=private, dry_run=dry_run)


def _space_files() -> dict[str, bytes]:
    source = _app_folder()
    card = SpaceCard((source / "README.md").read_text(encoding="utf-8"))
    card.data["sdk_version"] = _installed_version("gradio")
    card.data["python_version"] = "{}.{}".format(*sys.version_info)
    return {
        **contents(source / "cmc_space", "cmc_space/"),
        **contents(_PACKAGE, "cmc_eval/"),
        "app.py": (source / "app.py").read_bytes(),
        "LICENSE": (source.parent / "LICENSE").read_bytes(),
        "README.md": str(card).encode(),
        "requirements.txt": _requirements(source.parent / "setup.cfg").encode(),
    }


def _app_folder() -> Path:
    for root in (_PACKAGE.parents[1], Path.cwd()):
        if (root / "spaces_app" / "cmc_space").is_dir():
            return root / "spaces_app"
    raise InputError("The app's pages are in spaces_app/, which is not installed. Run this in a clone of cmc-eval.")


def _requirements(setup_file: Path) -> str:
    setup = configparser.ConfigParser()
    setup.read(setup_file, encoding="utf-8")
    names = ["gradio", *re.findall(r"^\w[\w.-]*", setup["options"]["install_requires"], re.MULTILINE)]
    return "".join(f"{name}=={_installed_version(name)}\n" for name in sorted(names))


def _installed_version(name: str) -> str:
    try:
        return importlib.metadata.version(name).partition("+")[0]  # a local build such as +cpu is not on PyPI
    except importlib.metadata.PackageNotFoundError:
        raise InputError(f'The Space needs {name}, which is not installed. Run: pip install ".[app]"') from None
