"""Any bytes give a result or our own error."""

import contextlib
import random
import zipfile

import numpy as np
import pytest

from cmc_eval.errors import InputError
from cmc_eval.files.archives import unpack
from cmc_eval.files.images import read_depth, read_image, read_mask
from cmc_eval.files.video import evenly_spaced_frames
from cmc_eval.loaders.layouts.choice import folder_source
from cmc_eval.loaders.official.catalog import official_source
from cmc_eval.loaders.official.tar_index import images_in_tar
from tests.loaders.builders import encoded, files_in, noise, tarred, video, write, zipped
from tests.loaders.test_captions import FORMS, folder

pytestmark = pytest.mark.filterwarnings("ignore")
ROUNDS = 60
TOKENS = [b"\0", b"\xff" * 4, b'"', b",", b"\n", b"[", b"{}", b"null", b"-1", b"../", b"\\ud800", "²".encode()]


def mutations(content, rounds=ROUNDS):
    chance = random.Random(len(content))
    yield b""
    for _ in range(rounds):
        changed = bytearray(content)
        for _ in range(chance.choice([1, 1, 3, 10])):
            at = chance.randrange(len(changed) + 1)
            piece = chance.choice([chance.randbytes(1), chance.choice(TOKENS)])
            changed[at : at + chance.choice([0, len(piece), len(piece), 20])] = piece
        yield bytes(changed[: chance.choice([None, None, None, chance.randrange(len(content))])])


def outcomes(read, content, rounds=ROUNDS):
    """How many damaged forms of `content` were refused. Any other exception fails the test."""
    read(content)
    accepted = 0
    for changed in mutations(content, rounds):
        with contextlib.suppress(InputError):
            read(changed)
            accepted += 1
    return rounds + 1 - accepted


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF"])
def test_images(format, monkeypatch):
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", 10**6)  # a damaged size would only make the test slow
    assert outcomes(read_image, encoded(noise(), format, orientation=6))


@pytest.mark.parametrize("read", [read_mask, read_depth])
def test_masks_and_depth(read, tmp_path):
    assert outcomes(read, encoded(noise()[..., 0].astype(np.uint16) * 3))
    np.save(tmp_path / "a.npy", noise()[..., 0])
    assert outcomes(lambda content: read({"bytes": content, "path": "a.npy"}), (tmp_path / "a.npy").read_bytes())


@pytest.mark.parametrize("format", ["avi", "mp4", "matroska"])
def test_videos(format):
    assert outcomes(lambda content: evenly_spaced_frames(content, 3), video(6, format))


@pytest.mark.parametrize("kind", ["zip", "tar", "tar.gz", "rar", "index"])
def test_archives(kind, tmp_path, request):
    files = {"a/b.png": b"abc" * 9, "é.png": b"1"}
    if kind == "rar":
        unpack(request.getfixturevalue("real_data") / "hmdb51_rar" / "hmdb51_org.rar", tmp_path / "outer")
        content = next(tmp_path.rglob("catch.rar")).read_bytes()
    else:
        content = (
            zipped(files, zipfile.ZIP_DEFLATED) if kind == "zip" else tarred(files, "w:gz" if "gz" in kind else "w")
        )

    def read(changed):
        place = write(tmp_path / str(len(list(tmp_path.iterdir()))), {"archive": changed})
        return images_in_tar(place / "archive", place) if kind == "index" else unpack(place / "archive", place / "out")

    assert outcomes(read, content)


@pytest.mark.parametrize(
    "form", ["plain", "lists in cells", "flickr tokens", "json lines", "json object", "coco", "karpathy"]
)
def test_caption_files(form, tmp_path):
    ((name, content),) = FORMS[form].items()
    folder(tmp_path, {})
    assert outcomes(lambda changed: folder_source(write(tmp_path, {name: changed})), content.encode())


@pytest.mark.parametrize(
    ("name", "config", "shared", "file"),
    [
        ("stl10", "fold0", "stl10_excerpt", "stl10_binary/fold_indices.txt"),
        ("stl10", None, "stl10_excerpt", "stl10_binary/train_y.bin"),
        ("ucf101", None, "ucf101/ucfTrainTestlist", "classInd.txt"),
        ("ucf101", None, "ucf101/ucfTrainTestlist", "trainlist01.txt"),
        ("hmdb51", None, "hmdb51/testTrainMulti_7030_splits", "wave_test_split1.txt"),
    ],
)
def test_official_lists(real_data, tmp_path, name, config, shared, file):
    files = files_in(real_data / shared)
    if name != "stl10":
        files = {
            path: b"".join(content.splitlines(True)[: 101 if "class" in path else 3]) for path, content in files.items()
        }
        files |= {"v_ApplyEyeMakeup_g01_c01.avi": b"1", "April_09_brush_hair_u_nm_np1_ba_goo_0.avi": b"1"}
    write(tmp_path, files)
    assert outcomes(lambda changed: official_source(name, config, write(tmp_path, {file: changed})), files[file], 20)
