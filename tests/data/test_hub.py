"""Pushing and loading by id, against the stand-in Hub on loopback."""

import hashlib
import json
import re
import subprocess
import sys

import pytest

from cmc_eval.cli.main import main
from tests.data.builders import write
from tests.hub.stand_in_hub import StandInHub, _Handler

COMMIT = "0" * 40
LOAD = """
import cmc_eval
from cmc_eval.data.facts import describe
data = cmc_eval.load_dataset("ada/pets")
print(data["test"]["label"][:], data["test"][0]["image"].size, describe(data).class_names)
try:
    cmc_eval.load_dataset("ada/absent")
except cmc_eval.InputError as error:
    print(error)
"""


class DatasetHandler(_Handler):
    """Keeps datasets where the stand-in keeps Spaces, and adds the listings that `datasets` asks for."""

    def _begin(self):
        return super()._begin().replace("/datasets/", "/spaces/").replace(COMMIT, "main").partition("/revision/")[0]

    def _listing(self, repo_id):
        files = self.server.spaces[repo_id]
        listed = [
            {"type": "file", "path": path, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
            for path, content in files.items()
        ]
        return listed + [{"type": "directory", "path": "data", "oid": COMMIT}] * bool(files)

    def do_GET(self):
        tree = re.fullmatch(r"/api/spaces/([^/]+/[^/]+)/tree/main/?(.*)", self._begin())
        if not tree:
            return super().do_GET()
        deep = "recursive=true" in self.path.lower()
        self._send(200, [each for each in self._listing(tree[1]) if deep or each["path"].rpartition("/")[0] == tree[2]])

    do_HEAD = do_GET

    def do_POST(self):
        if not (info := re.fullmatch(r"/api/spaces/([^/]+/[^/]+)/paths-info/main", self._begin())):
            return super().do_POST()
        asked = self.rfile.read(int(self.headers["Content-Length"])).decode().replace("%2F", "/")
        self._send(200, [each for each in self._listing(info[1]) if f"paths={each['path']}" in asked.split("&")])

    def _commit(self, repo_id, body):
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "deletedFile":
                del self.server.spaces[repo_id][line["value"]["path"]]
        super()._commit(repo_id, body)

    def send_response(self, status, message=None):
        super().send_response(status, message)
        self.send_header("X-Repo-Commit", COMMIT)
        if status == 404:
            known = any(repo_id in self.path for repo_id in self.server.spaces)
            self.send_header("X-Error-Code", "EntryNotFound" if known else "RepoNotFound")


@pytest.fixture
def hub(monkeypatch):
    with StandInHub() as hub:
        hub.RequestHandlerClass = DatasetHandler
        hub.patch(monkeypatch)
        yield hub


def push(tmp_path, repo_id, *splits):
    folder = write(
        tmp_path / "-".join(splits), [f"{split}/{name}/1.png" for split in splits for name in ("cat", "dog")]
    )
    return main(["export-dataset", str(folder), "--out", str(tmp_path / "out"), "--push-to-hub", repo_id])


def test_a_pushed_dataset_replaces_the_last_and_loads_by_its_id(hub, tmp_path):
    assert push(tmp_path, "ada/pets", "train", "val") == push(tmp_path, "ada/pets", "train", "test") == 0
    assert hub.created_with["ada/pets"]["visibility"] == "private"
    assert sorted(hub.spaces["ada/pets"]) == [
        "README.md",
        *(f"data/{split}-00000-of-00001.parquet" for split in ("test", "train")),
    ]
    environment = hub.environment(tmp_path / "home")
    # The dataset viewer has an address of its own, which HF_ENDPOINT does not move.
    script = f"import datasets; datasets.config.USE_PARQUET_EXPORT = False{LOAD}"
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.startswith("[0, 1] (12, 8) ('cat', 'dog')\nCannot load 'ada/absent' from the Hub"), done.stderr


def test_a_refused_push_keeps_the_export(hub, tmp_path, capsys):
    assert push(tmp_path, "other/pets", "train", "test") == 2
    assert "The export is kept" in capsys.readouterr().err
    assert (tmp_path / "out" / "README.md").exists()


def test_a_private_push_never_goes_to_a_public_repository(hub, tmp_path, capsys):
    hub.spaces["ada/pets"], hub.created_with["ada/pets"] = {}, {}
    assert push(tmp_path, "ada/pets", "train", "test") == 2
    assert "exists and is public" in capsys.readouterr().err and hub.spaces["ada/pets"] == {}
