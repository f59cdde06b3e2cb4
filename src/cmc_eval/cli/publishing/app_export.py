"""Writes the Gradio app as a Space that holds this package, and publishes it."""

import importlib.metadata
import json
import sys
from pathlib import Path

from huggingface_hub import SpaceCard
from packaging.requirements import Requirement

import cmc_eval
from cmc_eval.cli.publishing.spaces import Upload, contents, space_id, upload_space, write_spaces
from cmc_eval.errors import InputError
from cmc_eval.version import __version__

_PACKAGE = Path(cmc_eval.__file__).resolve().parent
_PROJECT = """[project]
name = "cmc-eval"
version = "{version}"
requires-python = ">=3.11"
dependencies = {requirements}
scripts = {{ cmc-eval = "cmc_eval.cli.main:main" }}

[project.entry-points."fsspec.specs"]
{entries}

[tool.setuptools]
packages.find.include = ["cmc_eval*"]
package-data = {{ "*" = ["*"] }}
"""


def export_app(out: Path) -> Path:
    """Code is copied unchanged. Python, Gradio and the requirements are pinned to the versions installed here."""
    write_spaces({out: _space_files()})
    return out


def publish_app(namespace: str, name: str, *, private: bool = False, dry_run: bool = False) -> Upload:
    return upload_space(_space_files(), space_id(namespace, name), private=private, dry_run=dry_run)


def _space_files() -> dict[str, bytes]:
    source, installed = _app_folder(), importlib.metadata.distribution("cmc-eval")
    card = SpaceCard((source / "README.md").read_text(encoding="utf-8"))
    card.data["sdk_version"] = _installed_version("gradio")
    card.data["python_version"] = "{}.{}".format(*sys.version_info)
    stated = [Requirement(line) for line in installed.requires or ()]
    names = sorted({each.name for each in stated if not each.marker or each.marker.evaluate({"extra": "app"})})
    return {
        **contents(source / "cmc_space", "cmc_space/"),
        **contents(_PACKAGE, "cmc_eval/"),
        "app.py": (source / "app.py").read_bytes(),
        "LICENSE": str(installed.read_text("licenses/LICENSE") or installed.read_text("LICENSE")).encode(),
        "README.md": str(card).encode(),
        "requirements.txt": "".join(f"{name}=={_installed_version(name)}\n" for name in names).encode(),
        "pyproject.toml": _project(installed, [str(each) for each in stated if not each.marker]).encode(),
    }


def _app_folder() -> Path:
    """In a clone, or where a wheel put it."""
    shipped = (Path(str(file.locate())) for file in importlib.metadata.files("cmc-eval") or () if file.name == "app.py")
    for folder in (_PACKAGE.parents[1] / "spaces_app", *(file.parent for file in shipped)):
        if (folder / "cmc_space").is_dir():
            return folder
    raise InputError("This copy of cmc-eval lacks the app's pages. Install it from a clone or a wheel.")


def _project(installed: importlib.metadata.Distribution, requirements: list[str]) -> str:
    """So that a visitor can install the package from the Space itself, to use a probe that it gave them."""
    entries = [
        f'{json.dumps(each.name)} = "{each.value}"' for each in installed.entry_points.select(group="fsspec.specs")
    ]
    return _PROJECT.format(version=__version__, requirements=json.dumps(requirements), entries="\n".join(entries))


def _installed_version(name: str) -> str:
    try:
        return importlib.metadata.version(name).partition("+")[0]  # a local build such as +cpu is not on PyPI
    except importlib.metadata.PackageNotFoundError:
        raise InputError(f"The Space needs {name}, which is not installed. Run: pip install {name}") from None
