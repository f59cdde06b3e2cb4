import importlib.metadata
import re
from pathlib import Path

from huggingface_hub import SpaceCard

from cmc_eval.cli.main import main
from tests.hub.stand_in_hub import StandInHub

ROOT = Path(__file__).parents[2]


def test_an_export_has_its_card_and_pins_every_dependency(tmp_path, capsys):
    command = ["export-app", "--out", str(tmp_path)]
    assert main(command) == main(command) == 0
    card = SpaceCard.load(tmp_path / "README.md").data
    assert (card.sdk, card.app_file, card.sdk_version) == ("gradio", "app.py", importlib.metadata.version("gradio"))
    assert len(card.short_description) <= 60
    pins = dict(line.split("==") for line in (tmp_path / "requirements.txt").read_text().split())
    assert pins["timm"] == importlib.metadata.version("timm")
    assert pins.keys() >= {"accelerate", "gradio", "torch", "xxhash"} and not pins.keys() & {"pytest", "cmc-eval"}
    (tmp_path / "app.py").write_text("mine")
    assert main(command) == 2 and "holds other files" in capsys.readouterr().err
    assert (tmp_path / "app.py").read_text() == "mine"


def test_publishing_sends_what_the_dry_run_listed(monkeypatch, capsys):
    with StandInHub() as hub:
        hub.patch(monkeypatch)
        assert main(["publish-app", "--namespace", "ada", "--dry-run"]) == 0
        assert hub.requests == []
        listed = re.findall(r"^  (\S+) \(", capsys.readouterr().out, re.MULTILINE)
        assert main(["publish-app", "--namespace", "ada"]) == 0
        assert main(["publish-app", "--namespace", "grace"]) == 2
    files = hub.spaces["ada/cmc-eval"]
    assert sorted(files) == sorted(listed) and not any(name.endswith(".pyc") for name in files)
    assert files["cmc_eval/errors.py"] == (ROOT / "src/cmc_eval/errors.py").read_bytes()
