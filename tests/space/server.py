"""Runs an exported Space in a process of its own, on loopback."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

_START = """
import app, cmc_eval, os, signal
assert cmc_eval.__file__.startswith(os.getcwd())  # any other copy would hide a file that the export lacks
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit it ignored
app.demo.launch()
"""


@contextmanager
def serving(app, root, variables, python=sys.executable):
    """Gives its address. All that it writes is under `root`."""
    (root / "scratch").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GRADIO_SERVER")} | {
        "CMC_EVAL_CACHE": str(root / "shared-cache"),
        "GRADIO_TEMP_DIR": str(root / "uploads"),
        "TMPDIR": str(root / "scratch"),
        "HF_HUB_OFFLINE": "1",
        **variables,
    }
    log = root / "log"
    with log.open("w") as output:
        server = subprocess.Popen([python, "-u", "-c", _START], cwd=app, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 180
        while not (address := re.search(r"local URL:\s+(\S+)\n", log.read_text())):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        assert address[1].startswith("http://127.0.0.1:")
        yield address[1]
        server.send_signal(signal.SIGINT)
        server.wait(60)
    finally:
        server.kill()
