"""The pages of the manual, and following one as a reader would."""

import re
import shlex
from pathlib import Path

from cmc_eval.cli.main import main
from tests import readers_files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_DATA = "# Needs data that we do not ship.\n"


def blocks(page):
    """Each fenced block's language and text, and the file that the reader is told to save it as."""
    pattern = r"(?:Save this as `([^`]+)`:\n\n)?^```(\w*)\n(.*?)^```"
    found = re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [(language, text, file) for file, language, text in found]


def lines_of(block):
    return [words for line in block.replace("\\\n", " ").splitlines() if (words := shlex.split(line, comments=True))]


def commands(page):
    """The arguments of each cmc-eval command, also of those that need data."""
    lines = [words for language, text, _ in blocks(page) if language == "sh" for words in lines_of(text)]
    return [words[at + 1 :] for words in lines for at, word in enumerate(words) if word in ("cmc-eval", "cmc_eval")]


def follow(page, languages=("python", "sh")):
    """Run the page's examples in order, in the working directory."""
    for write in readers_files.BY_PAGE.get(page.name, ()):
        write()
    namespace = {"__name__": "example"}
    for language, text, file in blocks(page):
        if file:
            Path(file).write_text(text)
        elif language not in languages or text.startswith(NEEDS_DATA):
            continue
        elif language == "python":
            exec(compile(text, str(page), "exec"), namespace)
        else:
            for words in lines_of(text):
                _run(words)


def _run(words):
    if words[0] == "make":  # these cannot run inside the tests
        scripts = (ROOT / ".ci/run").read_text() + (ROOT / ".ci/check-install").read_text()
        assert re.search(rf"^{shlex.join(words)}$", scripts, re.MULTILINE), words
    else:
        assert words[0] == "cmc-eval" and main(words[1:]) == 0, words
