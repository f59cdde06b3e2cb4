"""One server for all these tests: the exported Space, in a process of its own, with tiny models on its list."""

import os
import re
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from cmc_eval.cli.publishing.app_export import export_app
from tests.image_text_models import save_model
from tests.tiny import save_tiny_resnet, save_tiny_vit

_START = """
import app, cmc_eval, os, signal
assert cmc_eval.__file__.startswith(os.getcwd())  # any other copy would hide a file that the export lacks
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit it ignored
app.demo.launch()
"""


@pytest.fixture(scope="package")
def space(tmp_path_factory):
    root = tmp_path_factory.mktemp("space").resolve()
    found = SimpleNamespace(
        encoder=str(save_tiny_vit(root / "vit")), clip=str(save_model(root / "clip", "clip")), scratch=root / "scratch"
    )
    found.scratch.mkdir()
    found.uploads, found.other_encoder = root / "uploads", str(save_tiny_resnet(root / "resnet"))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GRADIO_SERVER")} | {
        "CMC_SPACE_ENCODERS": f"{found.encoder}, {found.other_encoder}",
        "CMC_SPACE_IMAGE_TEXT_ENCODERS": found.clip,
        "CMC_EVAL_CACHE": str(root / "shared-cache"),
        "GRADIO_TEMP_DIR": str(found.uploads),
        "TMPDIR": str(found.scratch),
        "HF_HUB_OFFLINE": "1",
    }
    log = root / "log"
    with log.open("w") as output:
        command = [sys.executable, "-u", "-c", _START]
        server = subprocess.Popen(command, cwd=export_app(root / "app"), env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 180
        while not (address := re.search(r"local URL:\s+(\S+)\n", log.read_text())):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        found.url = address[1]
        assert found.url.startswith("http://127.0.0.1:")
        yield found
        server.send_signal(signal.SIGINT)
        server.wait(60)
    finally:
        server.kill()
    assert not (root / "shared-cache").exists(), "a visitor's data reached the cache that all share"
