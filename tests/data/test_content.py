import os

import numpy as np
import pytest
import xxhash
from datasets import Dataset, Image

from cmc_eval import InputError
from cmc_eval.data import content
from cmc_eval.data.content import item_digests, undecoded
from tests.data.builders import write

BLOBS = [f"not even an image {number}".encode() for number in range(300)]


def expected(blobs):
    return np.array([list(xxhash.xxh3_128_digest(blob)) for blob in blobs], np.uint8)


def images(cells):
    return Dataset.from_dict({"image": cells}).cast_column("image", Image())


@pytest.fixture
def on_disk(tmp_path):
    write(tmp_path / "files", {str(number): blob for number, blob in enumerate(BLOBS)})
    return images([str(tmp_path / "files" / str(number)) for number in range(len(BLOBS))])


def test_digests_are_of_content_and_follow_the_rows(on_disk):
    order = np.random.default_rng(0).permutation(len(BLOBS))[:270]
    for dataset in (on_disk, images(BLOBS), images(BLOBS).with_transform(lambda batch: {})):
        np.testing.assert_array_equal(item_digests(dataset.select(order), "image"), expected(BLOBS)[order], strict=True)
    assert undecoded(images(BLOBS))[1] == {"image": {"bytes": BLOBS[1], "path": None}}


def test_files_are_read_once_and_again_when_changed(on_disk, tmp_path, monkeypatch):
    monkeypatch.setattr(content, "_SETTLED_SECONDS", -1)
    item_digests(on_disk, "image")
    path = tmp_path / "files" / "7"
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(BLOBS[8])
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    read, digest = [], content.content_digest
    monkeypatch.setattr(content, "content_digest", lambda source: read.append(source) or digest(source))
    np.testing.assert_array_equal(item_digests(on_disk, "image"), expected([*BLOBS[:7], BLOBS[8], *BLOBS[8:]]))
    assert read == [str(path)]


def test_a_damaged_memory_of_digests_costs_only_time(on_disk, tmp_path, caplog):
    write(tmp_path / "cache", {"file_digests.sqlite": b"junk" * 100})
    np.testing.assert_array_equal(item_digests(on_disk, "image", cache_dir=tmp_path / "cache"), expected(BLOBS))
    assert "file_digests.sqlite" in caplog.text


def test_a_missing_file_is_named(on_disk, tmp_path):
    (tmp_path / "files" / "12").unlink()
    with pytest.raises(InputError, match="files/12"):
        item_digests(on_disk, "image")


def test_other_columns():
    digests = item_digests(Dataset.from_dict({"captions": [["a", "b"], ["ab"], ["a", "b"]]}), "captions").tolist()
    assert digests[0] == digests[2] != digests[1]
