"""An exported Space and a probe from it, each installed in an environment that holds nothing else."""

import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from gradio_client import Client, handle_file

import cmc_eval
from cmc_eval.cli.publishing.app_export import export_app
from tests.image_text_models import noise_pictures
from tests.space.server import serving
from tests.space.uploads import class_zip
from tests.tiny import save_tiny_vit

pytestmark = pytest.mark.install


def test_the_space_runs_on_its_requirements_and_a_probe_by_its_readme(tmp_path):
    def run(*command, folder=tmp_path):
        return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    app, encoder = export_app(tmp_path / "app"), str(save_tiny_vit(tmp_path / "vit"))
    run(sys.executable, "-m", "venv", "venv")
    python = tmp_path / "venv" / "bin" / "python"
    run(python, "-m", "pip", "install", "--quiet", "-r", "requirements.txt", folder=app)
    archive = class_zip(tmp_path / "mine.zip", ["cat", "dog", "owl"])
    with serving(app, tmp_path, {"CMC_SPACE_ENCODERS": encoder}, python) as url:
        client = Client(url, verbose=False, analytics_enabled=False, download_files=tmp_path)
        record, download = client.predict(handle_file(archive), encoder, 64, audit=True, api_name="/probe")
        assert len(client.predict(api_name="/leaderboard")["runs"]) >= 2
        client.close()
    assert record["scores"] == pytest.approx(cmc_eval.probe(encoder, archive, layers="all", image_size=64).scores)

    shutil.copy(download, tmp_path)
    noise_pictures(1)[0].save("new.jpg")
    readme = zipfile.ZipFile(download).read("README.md").decode()
    install, unpack, label = re.findall(r"```\w+\n(.*?)\n```", readme, re.DOTALL)
    run("bash", "-ec", f". {tmp_path}/venv/bin/activate; {install}", folder=app)  # the Space is the package's source
    run("bash", "-ec", f". venv/bin/activate; {unpack}")
    printed = dict(line.split() for line in run(python, "-c", label).splitlines() if len(line.split()) == 2)
    assert float(printed["owl"]) == pytest.approx(cmc_eval.predict("run", ["new.jpg"])["owl"][0], abs=1e-4)
    assert "probe" in run(tmp_path / "venv" / "bin" / "cmc-eval", "--help")
    shutil.rmtree(tmp_path / "venv")  # several gigabytes
