"""Any bytes give our own error, or a result that is checked against what the file holds."""

import io
import random
import tarfile
import zipfile

import av
import numpy as np
import pytest
from PIL import Image

from cmc_eval.data.sources.layouts.choice import folder_source
from cmc_eval.data.sources.official.catalog import official_source
from cmc_eval.data.sources.official.tar_index import images_in_tar
from cmc_eval.errors import InputError
from cmc_eval.files.archives import unpack
from cmc_eval.files.cells import read_bytes
from cmc_eval.files.images import read_image
from cmc_eval.files.maps import read_depth, read_mask
from cmc_eval.files.video import evenly_spaced_frames
from tests.data.builders import encoded, files_in, noise, tarred, video, write, zipped
from tests.data.test_captions import FORMS, folder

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


def refusals(read, content, is_right, rounds=ROUNDS):
    """How many damaged forms of `content` were refused. Any other exception fails the test."""
    refused = 0
    for changed in (content, *mutations(content, rounds)):
        try:
            found = read(changed)
        except InputError:
            refused += 1
            assert changed != content
        else:
            assert is_right(found, changed), changed
    return refused


def is_pillows(found, content):
    """Whichever way up."""
    expected = Image.open(io.BytesIO(content))
    if expected.has_transparency_data:
        return sorted(found.size) == sorted(expected.size)
    expected = expected.convert("RGB") if isinstance(found, Image.Image) else expected
    return np.array_equal(np.sort(found, axis=None), np.sort(expected, axis=None))


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF"])
def test_images(format, monkeypatch):
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", 10**6)  # a damaged size would only make the test slow
    assert refusals(read_image, encoded(noise(), format, orientation=6), is_pillows)


@pytest.mark.parametrize("read", [read_mask, read_depth])
def test_masks_and_depth(read, tmp_path):
    assert refusals(read, encoded(noise()[..., 0].astype(np.uint16) * 3), is_pillows)
    np.save(tmp_path / "a.npy", noise()[..., 0])
    assert refusals(
        lambda content: read({"bytes": content, "path": "a.npy"}),
        (tmp_path / "a.npy").read_bytes(),
        lambda found, content: np.array_equal(found, np.load(io.BytesIO(content))),
    )


@pytest.mark.parametrize("format", ["avi", "mp4", "matroska"])
def test_videos(format):
    def are_the_decoders(found, content):
        with av.open(io.BytesIO(content), metadata_errors="ignore") as container:
            container.streams.video[0].thread_count = 1
            frames = list(container.decode(video=0))
        chosen = [frames[(2 * part + 1) * len(frames) // 6] for part in range(3)]
        expected = [each.to_ndarray(format="rgb24", width=chosen[0].width, height=chosen[0].height) for each in chosen]
        return np.array_equal(np.sort(found, axis=None), np.sort(expected, axis=None))

    assert refusals(lambda content: evenly_spaced_frames(content, 3), video(6, format), are_the_decoders)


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
        if kind == "index":
            return [read_bytes(path) for _, path in images_in_tar(place / "archive", place)]
        return list(files_in(unpack(place / "archive", place / "out")).values())

    def is_whole(found, changed):
        """A plain tar has no checksum of its files' content."""
        if kind in ("tar", "index"):
            with tarfile.open(fileobj=io.BytesIO(changed)) as tar:
                return sorted(found) == sorted(tar.extractfile(each).read() for each in tar)
        return sorted(found) == whole

    whole = sorted(read(content))
    assert refusals(read, content, is_whole)


@pytest.mark.parametrize(
    "form", ["plain", "lists in cells", "flickr tokens", "json lines", "json object", "coco", "karpathy"]
)
def test_caption_files(form, tmp_path):
    ((name, content),) = FORMS[form].items()
    folder(tmp_path, {})

    def images(changed):
        splits = folder_source(write(tmp_path, {name: changed})).splits.values()
        return {row["image"]["path"]: row.get("captions") for split in splits for row in split.rows()}

    whole = images(content.encode())
    assert refusals(images, content.encode(), lambda found, _: found.keys() == whole.keys() and all(found.values()))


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

    def labels(changed):
        splits = official_source(name, config, write(tmp_path, {file: changed})).splits.values()
        return {row.get("video", row.get("image"))["path"]: row["label"] for split in splits for row in split.rows()}

    def keeps_its_labels(found, changed):
        if file.endswith("train_y.bin"):
            return list(found.values())[: len(changed)] == [label - 1 for label in changed]
        return all(whole.get(item, label) == label for item, label in found.items())

    whole = labels(files[file])
    assert refusals(labels, files[file], keeps_its_labels, 20)
