"""Writes each metric as a Space that `evaluate.load` can read without this package, and publishes it."""

import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from huggingface_hub import SpaceCard

from cmc_eval import metrics
from cmc_eval.cli.publishing.spaces import SpaceUpload, space_id, upload_space, write_spaces
from cmc_eval.errors import unknown_name
from cmc_eval.metrics.catalog import NAMESPACE, SCORERS

_METRICS = Path(metrics.__file__).parent
_WIDGET = Path(__file__).with_name("metric_widget.py")
_REQUIREMENTS = b"datasets\nevaluate\nnumpy\n"
_STATIC_PAGE = """<!doctype html>
<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{name}</title>
<pre style="max-width: 120ch; margin: 2em auto; white-space: pre-wrap">{text}</pre>
"""


def metric_sources(name: str) -> dict[str, Path]:
    """Return the card, the entry script and the files that it imports, by their names in the Space."""
    if name not in SCORERS:
        raise unknown_name("metric", name, SCORERS)
    script = (_METRICS / f"{name}.py").read_text(encoding="utf-8")
    siblings = re.findall(r"^from \.(\w+) import", script, re.MULTILINE)
    sources = {"README.md": _METRICS / "cards" / f"{name}.md"}
    for module in (name, *siblings):
        sources[f"{module}.py"] = _METRICS / f"{module}.py"
    return sources


def export_metrics(
    out: Path, names: Sequence[str] = (), *, namespace: str = NAMESPACE, static: bool = False
) -> list[Path]:
    """Write `out/<name>/` for each name, or for all. Code is copied unchanged; the card's examples name `namespace`."""
    folders = {out / name: _space_files(name, namespace, static) for name in names or SCORERS}
    write_spaces(folders)
    return list(folders)


def publish_metrics(
    namespace: str, names: Sequence[str] = (), *, private: bool = False, dry_run: bool = False, static: bool = False
) -> Iterator[SpaceUpload]:
    """Upload a Space for each name, or for all, and yield each as it is done."""
    # All are made first, so that an unknown name uploads nothing.
    files_by_metric = {name: _space_files(name, namespace, static) for name in names or SCORERS}
    sdk = "static" if static else "gradio"
    for name, files in files_by_metric.items():
        yield upload_space(files, space_id(namespace, name), private=private, dry_run=dry_run, sdk=sdk)


def _space_files(name: str, namespace: str, static: bool) -> dict[str, bytes]:
    files = {file_name: path.read_bytes() for file_name, path in metric_sources(name).items()}
    # Left as it is, the card would have its readers run whatever another namespace serves.
    files["README.md"] = files["README.md"].replace(f"{NAMESPACE}/{name}".encode(), space_id(namespace, name).encode())
    if static:
        return files | _static_files(name, files["README.md"].decode())
    return files | {"app.py": _WIDGET.read_bytes(), "requirements.txt": _REQUIREMENTS}


def _static_files(name: str, readme: str) -> dict[str, bytes]:
    """Return the card of a Space that runs nothing, and a page that shows that card's text."""
    card = SpaceCard(readme)
    card.data["sdk"] = "static"
    card.data["app_file"] = "index.html"
    card.data["sdk_version"] = None
    card.data["python_version"] = None
    page = _STATIC_PAGE.format(name=name, text=html.escape(card.text.strip()))
    return {"README.md": str(card).encode(), "index.html": page.encode()}
