import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def imported_in_functions(path):
    functions = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.FunctionDef))
    for node in (node for function in functions for node in ast.walk(function)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


@pytest.mark.slow
def test_no_import_is_left_to_the_threads_of_requests():
    files = [*(ROOT / "src").rglob("*.py"), *(ROOT / "spaces_app").rglob("*.py")]
    command = [sys.executable, "-c", "import app, sys; print(*sys.modules)"]
    loaded = subprocess.check_output(command, cwd=ROOT / "spaces_app", text=True).split()
    lazy = {name for path in files for name in imported_in_functions(path)}
    assert "cv2" in lazy and not lazy - set(loaded)
