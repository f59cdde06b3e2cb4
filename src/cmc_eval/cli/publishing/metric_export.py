"""Writes each metric as a Space that `evaluate.load` can read without this package, and publishes it."""

import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from huggingface_hub import SpaceCard

from cmc_eval import metrics
from cmc_eval.cli.publishing.spaces import Upload, space_id, upload_space, write_spaces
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
    """The card, the entry script and the files that it imports, by their names in the Space."""
    if name not in SCORERS:
        raise unknown_name("metric", name, SCORERS)
    script = (_METRICS / f"{name}.py").read_text(encoding="utf-8")
    modules = [name, *re.findall(r"^from \.(\w+) import", script, re.MULTILINE)]
    return {"README.md": _METRICS / "cards" / f"{name}.md"} | {f"{m}.py": _METRICS / f"{m}.py" for m in modules}


def export_metrics(
    out: Path, names: Sequence[str] = (), *, namespace: str = NAMESPACE, static: bool = False
) -> list[Path]:
    """Write `out/<name>/` for each name, or for all. Code is copied unchanged; the card's examples name `namespace`."""
    folders = {out / name: _space_files(name, namespace, static) for name in names or SCORERS}
    write_spaces(folders)
    return list(folders)


def publish_metrics(
    namespace: str, names: Sequence[str] = (), *, private: bool = False, dry_run: bool = False, static: bool = False
) -> Iterator[Upload]:
    for name, files in {name: _space_files(name, namespace, static) for name in names or SCORERS}.items():
        yield upload_space(
            files, space_id(namespace, name), private=private, dry_run=dry_run, sdk="static" if static else "gradio"
        )


def _space_files(name: str, namespace: str, static: bool) -> dict[str, bytes]:
    files = {file_name: path.read_bytes() for file_name, path in metric_sources(name).items()}
    # Left as it is, the card would have its readers run whatever another namespace serves.
    files["README.md"] = files["README.md"].replace(f"{NAMESPACE}/{name}".encode(), space_id(namespace, name).encode())
    if not static:
        return files | {"app.py": _WIDGET.read_bytes(), "requirements.txt": _REQUIREMENTS}
    card = SpaceCard(files["README.md"].decode())
    for key, value in {"sdk": "static", "app_file": "index.html", "sdk_version": None, "python_version": None}.items():
        card.data[key] = value
    page = _STATIC_PAGE.format(name=name, text=html.escape(card.text.strip()))
    return files | {"README.md": str(card).encode(), "index.html": page.encode()}
