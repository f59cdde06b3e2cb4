from collections import Counter
from pathlib import Path

import pytest
from huggingface_hub import constants

from cmc_eval import InputError, load_dataset
from cmc_eval.data.facts import describe
from cmc_eval.data.sources.official import hmdb51, ucf101
from cmc_eval.files.archives import unpack
from cmc_eval.files.download import Remote
from cmc_eval.files.video import count_frames
from tests.data.builders import contents, files_in, write, zipped
from tests.data.file_server import serve

COUNTS = {"ucf101": [(9537, 3783), (9586, 3734), (9624, 3696)], "hmdb51": [(3570, 1530)] * 3}


def load(name, data_dir, config=None, **options):
    return load_dataset(name, config, data_dir=data_dir, allow_partial=True, **options)


@pytest.fixture(scope="module")
def complete(real_data, tmp_path_factory):
    """The official lists, and a flat folder with a stand-in for every clip. None of them would decode."""
    root = tmp_path_factory.mktemp("complete")
    for name in COUNTS:
        lists = {path: content for path, content in files_in(real_data / name).items() if path.endswith(".txt")}
        words = {word for content in lists.values() for word in content.decode().split()}
        stand_in = write(root / name, lists | {"clips/.stand-in": b"no video"}) / "clips" / ".stand-in"
        for clip in {word.rpartition("/")[2] for word in words if word.endswith(".avi")}:
            stand_in.with_name(clip.replace("HandStand", "Handstand")).hardlink_to(stand_in)
    return root


@pytest.mark.parametrize("name", COUNTS)
@pytest.mark.parametrize("split", [1, 2, 3])
def test_the_official_lists_give_the_official_counts(complete, name, split):
    data = load_dataset(name, split, data_dir=complete / name)
    assert (len(data["train"]), len(data["test"])) == COUNTS[name][split - 1]
    assert not set(data["train"]["group"][:]) & set(data["test"]["group"][:])
    facts = describe(data)
    assert (facts.config, facts.columns[0], facts.partial) == (f"split{split}", "video", False)
    assert len(Counter(data["test"]["label"][:])) == len(facts.class_names) == {"ucf101": 101, "hmdb51": 51}[name]
    for row in data["test"].select(range(0, len(data["test"]), 20)):
        assert f"_{facts.class_names[row['label']]}_".lower() in Path(row["video"]["path"]).name.lower()
    data["test"] = data["test"].select(range(10))
    assert describe(data).partial


def test_ucf_classes_are_in_the_official_order(real_data):
    names = describe(load("ucf101", real_data / "ucf101")).class_names
    assert names[34:37] == ("Hammering", "HammerThrow", "HandstandPushups")
    assert names[46:48] == ("JumpingJack", "JumpRope")


def test_every_shared_ucf_clip_decodes(real_data):
    data = load("ucf101", real_data / "ucf101" / "UCF-101")
    assert data.num_rows == {"train": 72, "test": 36}
    assert all(count_frames(cell) > 25 for split in data.values() for cell in split["video"])


def test_missing_clips_are_named(real_data):
    with pytest.raises(InputError, match=r"72 items, not 9,537.*Missing: ApplyEyeMakeup/v_Apply"):
        load_dataset("ucf101", data_dir=real_data / "ucf101")


@pytest.mark.parametrize("where", ["hmdb51", "hmdb51_rar", "hmdb51_rar/hmdb51_org.rar"])
def test_hmdb_clips_decode_to_their_true_lengths(real_data, where):
    configs = [load("hmdb51", real_data / where, split) for split in (1, 2, 3)]
    paths = {cell["path"] for data in configs for split in data.values() for cell in split["video"]}
    assert [count_frames(path) for path in sorted(paths)] == [408, 83, 42, 74, 72, 74, 48]


def test_hmdb_half_unpacked_zipped_or_streamed(real_data, tmp_path):
    expected = contents(load("hmdb51", real_data / "hmdb51"))
    for archive in (real_data / "hmdb51_rar").iterdir():
        unpack(archive, tmp_path / "half" / archive.stem)
    assert contents(load("hmdb51", tmp_path / "half")) == expected
    write(tmp_path / "zipped", {"hmdb51.zip": zipped(files_in(real_data / "hmdb51"))})
    assert contents(load("hmdb51", tmp_path / "zipped", streaming=True)) == expected


def test_a_missing_hmdb_list_cannot_shift_the_labels(real_data, tmp_path):
    write(tmp_path, {path: content for path, content in files_in(real_data / "hmdb51").items() if "/chew_" not in path})
    with pytest.raises(InputError, match="50 lists"):
        load("hmdb51", tmp_path)


def test_a_ucf_list_that_disagrees_with_the_class_table(real_data, tmp_path):
    write(tmp_path, files_in(real_data / "ucf101" / "ucfTrainTestlist"))
    write(tmp_path, {"trainlist01.txt": "Archery/v_Archery_g08_c01.avi 2\r\n"})
    with pytest.raises(InputError, match=r"trainlist01\.txt, line 1"):
        load("ucf101", tmp_path)


def test_downloads(real_data, tmp_path, monkeypatch):
    clips = sorted((real_data / "ucf101" / "UCF-101" / "Archery").iterdir())
    files = files_in(real_data / "hmdb51_rar") | {
        ucf101.LISTS.name: zipped(files_in(real_data / "ucf101" / "ucfTrainTestlist", "ucfTrainTestlist/")),
        ucf101.VIDEOS.name: zipped({f"UCF101/{clip.name}": clip.read_bytes() for clip in clips}),
    }
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    with serve(files) as host:
        for module in (ucf101, hmdb51):
            for part in ("LISTS", "VIDEOS"):
                monkeypatch.setattr(module, part, Remote(f"{host.url}/{getattr(module, part).name}"))
        assert load("ucf101", None, cache_dir=tmp_path).num_rows == {"train": 8, "test": 4}
        assert load("hmdb51", None, cache_dir=tmp_path).num_rows == {"train": 3, "test": 3}
    assert sorted(name for name, _ in host.requests) == sorted(files)


def test_the_lists_are_fetched_beside_a_folder_of_clips(real_data, tmp_path, monkeypatch):
    lists = zipped(files_in(real_data / "ucf101" / "ucfTrainTestlist", "ucfTrainTestlist/"))
    clips = write(tmp_path / "mine", files_in(real_data / "ucf101" / "UCF-101" / "Archery"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    with serve({"lists.zip": lists}) as host:
        monkeypatch.setattr(ucf101, "LISTS", Remote(f"{host.url}/lists.zip"))
        assert load("ucf101", clips, cache_dir=tmp_path / "cache").num_rows == {"train": 8, "test": 4}
    assert [name for name, _ in host.requests] == ["lists.zip"]
