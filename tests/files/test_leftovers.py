import subprocess
import sys

from cmc_eval.cli.main import main
from cmc_eval.files.atomic import write_text

WRITER = """
import sys
from pathlib import Path
from cmc_eval.files.atomic import staged
with staged(Path(sys.argv[1])) as draft:
    draft.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


def test_a_draft_is_removed_once_its_writer_is_killed_and_not_before(tmp_path):
    folders = [tmp_path / "out", tmp_path / "features" / ("0" * 32)]
    removals = [
        lambda: write_text(folders[0] / "next", ""),
        lambda: main(["cache", "--cache-dir", str(tmp_path), "--prune", "9"]),
    ]
    for folder, remove in zip(folders, removals, strict=True):
        write_text(folder / "mine.partial", "")
        command = [sys.executable, "-c", WRITER, folder / "shard"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
            writer.stdout.readline()
            remove()
            assert [draft.read_text() for draft in folder.glob(".shard.*.partial")] == ["half"]
            writer.kill()
            writer.wait()
        remove()
        assert {path.name for path in folder.iterdir()} - {"next"} == {"mine.partial"}
