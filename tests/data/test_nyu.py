import h5py
import numpy as np
import pytest
from huggingface_hub import constants
from PIL import Image
from scipy.io import loadmat

from cmc_eval import InputError, load_dataset
from cmc_eval.data.facts import describe
from cmc_eval.data.sources.official import nyu_depth_v2
from cmc_eval.files.download import Remote
from tests.data.builders import contents, files_in, write, write_nyu
from tests.data.file_server import serve


@pytest.fixture(scope="module")
def nyu(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nyu")
    return folder, *write_nyu(folder, real_data)


def load(data_dir, config=None, **options):
    return load_dataset("nyu_depth_v2", config, data_dir=data_dir, allow_partial=True, **options)


def in_file_order(data, column):
    """Frames 1 and 2 are test frames; 3 and 4 are train frames."""
    return np.stack([*data["test"][column], *data["train"][column]])


def test_frames_come_upright_with_metric_depth(nyu):
    folder, images, depths, _ = nyu
    data = load(folder)
    np.testing.assert_array_equal(in_file_order(data, "image"), images)
    np.testing.assert_array_equal(in_file_order(data, "depth"), depths, strict=True)
    facts = describe(data)
    assert (facts.columns, facts.config, facts.depth_scale, facts.intrinsics.fx) == (
        ("image", "mask", "depth"),
        "40classes",
        1,
        518.8579,
    )


def test_13_classes_are_those_of_the_shared_masks(nyu, real_data):
    data = load(nyu[0], 13)
    paths = sorted((real_data / "nyu_folder" / "test" / "masks").iterdir())[:4]
    shared = np.stack([Image.open(path).resize((640, 480), Image.Resampling.NEAREST) for path in paths])
    np.testing.assert_array_equal(in_file_order(data, "mask"), np.where(shared == 0, 255, shared - 1))
    assert describe(data).class_names[::6] == ("bed", "objects", "window")


def test_40_and_894_classes(nyu):
    folder, _, _, raw = nyu
    to_40 = loadmat(folder / "classMapping40.mat")["mapClass"][0]
    for config, ignored, expected, wall in [(40, 255, to_40[raw.astype(int) - 1] - 1, 0), (894, 65535, raw - 1, 20)]:
        data = load(folder / "nyu_depth_v2_labeled.mat", config)
        np.testing.assert_array_equal(in_file_order(data, "mask"), np.where(raw == 0, ignored, expected))
        facts = describe(data)
        assert (len(facts.class_names), facts.ignore_index, facts.class_names[wall]) == (config, ignored, "wall")


def test_the_official_split_of_a_whole_file(nyu, tmp_path):
    write(tmp_path, {path.name: path.read_bytes() for path in nyu[0].iterdir() if "labeled" not in path.name})
    with h5py.File(tmp_path / "nyu_depth_v2_labeled.mat", "w") as file:
        file["images"], file["labels"] = np.zeros((1449, 3, 2, 1), np.uint8), np.full((1449, 2, 1), 894, np.uint16)
        file["depths"] = np.arange(1, 1450, dtype=np.float32)[:, None, None].repeat(2, 1)
    data = load_dataset("nyu_depth_v2", 894, data_dir=tmp_path)
    assert data.num_rows == {"train": 795, "test": 654}
    assert [depth.getpixel((0, 0)) for depth in data["test"][:4]["depth"]] == [1, 2, 9, 14]
    assert data["train"][0]["mask"].getpixel((1, 0)) == 893


def test_only_the_files_needed_are_downloaded(nyu, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    with serve(files_in(nyu[0])) as host:
        for part in ("FRAMES", "SPLITS", "MAP_TO_40", "MAP_TO_13"):
            remote = getattr(nyu_depth_v2, part)
            sha256 = None if part == "FRAMES" else remote.sha256
            monkeypatch.setattr(nyu_depth_v2, part, Remote(f"{host.url}/{remote.name}", sha256))
        assert contents(load(None, cache_dir=tmp_path, streaming=True)) == contents(load(nyu[0]))
    assert {name for name, _ in host.requests} == {"classMapping40.mat", "splits.mat", "nyu_depth_v2_labeled.mat"}


@pytest.mark.parametrize("name", ["nyu_depth_v2_labeled.mat", "splits.mat", "classMapping40.mat"])
def test_a_truncated_file_is_named(nyu, tmp_path, name):
    files = files_in(nyu[0])
    with pytest.raises(InputError, match=name):
        load(write(tmp_path, files | {name: files[name][: len(files[name]) // 2]}))
