import json
import os
import shutil
import subprocess
import sys

import pytest

from cmc_eval import InputError, probe
from tests.tiny import tinted_data, tiny_encoder, write_class_folders

READER = """
import json, os, sys
from tests.features.test_read_only_cache import outcomes
assert not os.access(os.environ["CMC_EVAL_CACHE"], os.W_OK)
print(json.dumps(outcomes(sys.argv[1:])))
"""


def outcomes(sources, **options):
    return [probe(tiny_encoder(), source, l2=1, **options).outcomes["confidence"].tolist() for source in sources]


def as_ordinary_user():
    """Root writes to read-only folders until it gives up the right to."""
    if os.geteuid() != 0:
        return []
    command = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    if not shutil.which("setpriv") or subprocess.run([*command, "true"], check=False).returncode:
        pytest.skip("as root, this needs setpriv")
    return command


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs permissions of folders")
def test_a_complete_cache_is_read_after_it_was_made_read_only(tmp_path, monkeypatch):
    launcher, cache, data = as_ordinary_user(), tmp_path / "cache", tinted_data(12, 6, tint=10)
    folder = write_class_folders(tmp_path / "tints", data)
    for split, rows in data.items():
        rows.to_parquet(tmp_path / f"tables/{split}.parquet")
    sources = [str(folder), shutil.make_archive(tmp_path / "packed", "zip", folder), str(tmp_path / "tables")]
    monkeypatch.setenv("CMC_EVAL_CACHE", str(cache))
    expected = outcomes(sources)
    subprocess.run(["chmod", "-R", "a-w", cache], check=True)
    try:
        done = subprocess.run(
            [*launcher, sys.executable, "-c", READER, *sources], capture_output=True, text=True, check=False
        )
    finally:
        subprocess.run(["chmod", "-R", "u+w", cache], check=True)
    assert done.returncode == 0, done.stderr[-2000:]
    assert json.loads(done.stdout) == expected


def test_features_that_a_read_only_cache_lacks_are_refused_with_the_option(tmp_path, monkeypatch):
    def read_only(*_):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr("cmc_eval.features.store.write_text", read_only)
    with pytest.raises(InputError, match=r"is read-only\. Give another --cache-dir"):
        outcomes([tinted_data(12, 6)], cache_dir=tmp_path)
