"""Writes the Gradio app as a Space that holds this package, and publishes it."""

import importlib.metadata
import json
import sys
from pathlib import Path

from huggingface_hub import SpaceCard
from packaging.requirements import Requirement

import cmc_eval
from cmc_eval.cli.publishing.spaces import SpaceUpload, read_folder, space_id, upload_space, write_spaces
from cmc_eval.errors import InputError
from cmc_eval.version import __version__

_PACKAGE = Path(cmc_eval.__file__).resolve().parent
_PROJECT = """[project]
name = "cmc-eval"
version = "{version}"
requires-python = ">=3.11"
dependencies = {requirements}
scripts = {{ cmc-eval = "{program}" }}

[project.entry-points."fsspec.specs"]
{entries}

[tool.setuptools]
packages.find.include = ["cmc_eval*"]
package-data = {{ "*" = ["*"] }}
"""


def export_app(out: Path) -> Path:
    """Write the Space to `out`, its code unchanged, and pin Python and every requirement to the version installed."""
    write_spaces({out: _space_files()})
    return out


def publish_app(namespace: str, name: str, *, private: bool = False, dry_run: bool = False) -> SpaceUpload:
    return upload_space(_space_files(), space_id(namespace, name), private=private, dry_run=dry_run)


def _space_files() -> dict[str, bytes]:
    app_folder = _app_folder()
    distribution = importlib.metadata.distribution("cmc-eval")
    requirements = [Requirement(line) for line in distribution.requires or ()]
    licence = distribution.read_text("licenses/LICENSE") or distribution.read_text("LICENSE")
    return {
        **read_folder(app_folder / "cmc_space", "cmc_space/"),
        **read_folder(_PACKAGE, "cmc_eval/"),
        "app.py": (app_folder / "app.py").read_bytes(),
        "LICENSE": str(licence).encode(),
        "README.md": _pinned_card(app_folder / "README.md").encode(),
        "requirements.txt": _pinned_requirements(requirements).encode(),
        "pyproject.toml": _project_file(distribution, requirements).encode(),
    }


def _app_folder() -> Path:
    """Return the folder of the app's pages: in a clone, or where a wheel put it."""
    candidates = [_PACKAGE.parents[1] / "spaces_app"]
    for file in importlib.metadata.files("cmc-eval") or ():
        if file.name == "app.py":
            candidates.append(Path(str(file.locate())).parent)
    for folder in candidates:
        if (folder / "cmc_space").is_dir():
            return folder
    raise InputError("This copy of cmc-eval lacks the app's pages. Install it from a clone or a wheel.")


def _pinned_card(readme: Path) -> str:
    card = SpaceCard(readme.read_text(encoding="utf-8"))
    card.data["sdk_version"] = _installed_version("gradio")
    card.data["python_version"] = f"{sys.version_info.major}.{sys.version_info.minor}"
    return str(card)


def _pinned_requirements(requirements: list[Requirement]) -> str:
    """Return a `requirements.txt` for the package and its `app` extra."""
    names = set()
    for requirement in requirements:
        if not requirement.marker or requirement.marker.evaluate({"extra": "app"}):
            names.add(requirement.name)
    return "".join(f"{name}=={_installed_version(name)}\n" for name in sorted(names))


def _project_file(distribution: importlib.metadata.Distribution, requirements: list[Requirement]) -> str:
    """Return a `pyproject.toml`, so that a visitor can install the package from the Space to use a probe from it."""
    dependencies = [str(requirement) for requirement in requirements if not requirement.marker]
    entry_points = distribution.entry_points.select(group="fsspec.specs")
    entries = [f'{json.dumps(entry_point.name)} = "{entry_point.value}"' for entry_point in entry_points]
    [program] = distribution.entry_points.select(group="console_scripts")
    return _PROJECT.format(
        program=program.value, version=__version__, requirements=json.dumps(dependencies), entries="\n".join(entries)
    )


def _installed_version(name: str) -> str:
    try:
        return importlib.metadata.version(name).partition("+")[0]  # a local build such as +cpu is not on PyPI
    except importlib.metadata.PackageNotFoundError:
        raise InputError(f"The Space needs {name}, which is not installed. Run: pip install {name}") from None
