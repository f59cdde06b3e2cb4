"""The manual's examples run, its commands parse, and its links lead somewhere."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from cmc_eval import Result
from cmc_eval.cli.main import build_parser
from tests.manual import PAGES, ROOT, blocks, commands, follow

CHECKED_FURTHER = ("README.md", "first-probe.md", "papers.md")
# `text` is output or a layout, `py` an excerpt that test_plugin.py finds in the plugin, and the others are files.
LANGUAGES = {"python", "sh", "text", "py", "yaml", "toml"}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CMC_EVAL_CACHE", str(tmp_path / ".cache"))  # one page clears it


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name not in CHECKED_FURTHER], ids=lambda page: page.name
)
def test_examples_run(page):
    # test_plugin.py installs the example package, and runs that page's commands.
    follow(page, ["python"] if page.name == "extending.md" else ["python", "sh"])


@pytest.mark.parametrize("name", ["README.md", "docs/first-probe.md"])
def test_the_first_examples_print_what_the_page_shows(name):
    follow(ROOT / name)
    run = Result.load("runs/digits" if name == "README.md" else "runs/pretrained")
    shown = "".join(text for language, text, _ in blocks(ROOT / name) if language == "text")
    top1_by_layer = dict(re.findall(r"^[* ] (stem|stage\d) +\S+ +(\S+) ", shown, re.MULTILINE))
    assert list(top1_by_layer) == [layer["name"] for layer in run.layers]
    for layer in run.layers:  # another processor may choose another of two nearly equal penalties
        assert 100 * layer["test"]["top1_accuracy"] == pytest.approx(float(top1_by_layer[layer["name"]]), abs=3)


def test_the_papers_table_compiles():
    follow(ROOT / "docs/papers.md")
    assert Result.load("runs/arrays").scores == Result.load("runs/ours").scores
    table = Path("table.tex").read_text()
    assert all(word in table for word in ("photos", "sketches", r"\textbf"))
    assert "Average" not in table  # a further test set is not a second dataset
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    body = r"\begin{table}\input{table}\end{table}\includegraphics[width=5cm]{curves}"
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True)
    assert Path("paper.pdf").stat().st_size


def test_no_example_escapes_by_its_language_and_every_command_parses():
    for page in PAGES:
        assert {language for language, _, _ in blocks(page)} <= LANGUAGES, page.name
        for arguments in commands(page):
            assert build_parser().parse_args(arguments).run_command


def test_flags_in_the_text_exist_and_take_the_values_shown():
    choices = {}
    for command in build_parser()._subparsers._group_actions[0].choices.values():
        for action in command._actions:
            for flag in action.option_strings:
                choices.setdefault(flag, []).append(action.choices)
    wrong = [
        (page.name, flag, value)
        for page in PAGES
        for flag, value in re.findall(r"`(--[a-z0-9-]+)(?: ([a-z][\w+-]*))?", page.read_text(encoding="utf-8"))
        if not any(allowed is None or not value or value in allowed for allowed in choices.get(flag, []))
    ]
    assert wrong == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_every_finding_is_listed_at_its_level():
    source = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "src").rglob("*.py"))
    page = (ROOT / "docs" / "findings.md").read_text(encoding="utf-8")
    caveats, infos = page.split("## Caveats")[1].split("## Infos")
    for table, calls in ((caveats, "caveat|report_classes"), (infos, "info")):
        first_cells = "".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))
        raised = re.findall(rf'\b(?:{calls})\(\s*"(\w+)",', source)
        assert set(re.findall(r"`(\w+)`", first_cells)) == set(raised)
