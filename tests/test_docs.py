"""The manual's examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from cmc_eval.cli.main import build_parser
from tests.data.builders import write
from tests.image_text_models import save_model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, languages):
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def write_retrieval_stand_ins(folder):
    """The files that the page names. A folder of the model's name is read in place of the Hub's large model."""
    save_model(folder / "google" / "siglip-base-patch16-224", "siglip")
    write(folder, ["dog.jpg", "flickr/1.png", "flickr/2.png", "pets/test/cat/1.png", "pets/test/dog/2.png"])
    write(folder, {"flickr/captions.csv": "image,caption\n1.png,a dog\n2.png,a cat\n"})


def commands(page):
    lines = "".join(blocks(page, "sh|bash")).replace("\\\n", " ").splitlines()
    found = (re.search(r"(?:^|bin/|-m )cmc[-_]eval (.*)", line) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match and "..." not in match[1]]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.name == "retrieval.md":
        write_retrieval_stand_ins(tmp_path)
    namespace = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_commands_parse(page):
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
