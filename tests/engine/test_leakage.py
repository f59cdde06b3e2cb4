import datasets
import pytest

from cmc_eval import CMCModel, FrozenEncoder, InputError, extract, load_dataset, probe
from tests.pretraining.tiny_runs import pictures, tiny_config, tiny_data, tiny_run

QUICK = {"l2": 0.1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("pretrained")
    tiny_run(out, epochs=1)
    return out


@pytest.fixture(scope="module")
def leaky_test():
    data = tiny_data()
    return datasets.concatenate_datasets([data["test"], data["train"].select([26, 3])])


def test_test_items_seen_in_pretraining_are_refused_even_after_saving_again(folder, leaky_test, tmp_path):
    FrozenEncoder.from_pretrained(folder, views=["L"]).save_pretrained(tmp_path)
    leaky = {"train": pictures(6, 9), "test": leaky_test}
    for source in (folder, tmp_path):
        with pytest.raises(InputError, match=r"2 of the 12 test items \(the first is row 10 of test\)"):
            probe(source, leaky, **QUICK)
    assert probe(f"random:{folder}", leaky, **QUICK).dataset["test_size"] == 12


def test_extracted_features_of_test_items_seen_in_pretraining_are_refused_too(folder, leaky_test, tmp_path):
    extract(folder, {"train": pictures(6, 9), "test": leaky_test}, out=tmp_path / "leaky")
    with pytest.raises(InputError, match="pre-trained on 2 of the 12 test items"):
        probe("precomputed", tmp_path / "leaky", **QUICK)
    extract(folder, tiny_data(), out=tmp_path / "honest")
    assert probe("precomputed", tmp_path / "honest", **QUICK).dataset["test_size"] == 10
    with pytest.raises(InputError, match="was pre-trained on"):
        probe("precomputed", tmp_path / "honest", folds=3, **QUICK)


def test_overlap_that_the_encoder_has_seen_cannot_be_dropped_but_pretraining_leaves_it_out(
    folder, leaky_test, tmp_path
):
    leaky = {**tiny_data(), "test": leaky_test}
    with pytest.raises(InputError, match=r"pre-trained on 2 training items that share.*--overlap keep"):
        probe(folder, leaky, **QUICK)
    assert probe(folder, leaky, overlap="keep", **QUICK).caveats[0].code == "overlap_kept"
    tiny_run(tmp_path, data=leaky, epochs=1)
    assert probe(tmp_path, leaky, **QUICK).dataset["train_size"] == 25


def test_ucf_split_1_has_seen_the_test_clips_of_split_2(real_data, tmp_path):
    first, second = (
        load_dataset("ucf101", split, data_dir=real_data / "ucf101", allow_partial=True) for split in (1, 2)
    )
    first["train"] = first["train"].select(range(8))
    tiny_run(tmp_path, config=tiny_config(views="RGB,flow", flow_frames=2), data=first, epochs=1)
    with pytest.raises(InputError, match="was pre-trained on"):
        probe(tmp_path, second, **QUICK)


def test_labels_may_teach_an_encoder_but_never_feed_a_segmentation_probe(real_data, tmp_path):
    data = load_dataset(real_data / "nyu_folder")
    data["train"] = data["train"].select(range(8))
    config = tiny_config(views="L,labels", mask_classes=14)
    tiny_run(tmp_path, config=config, data=data, epochs=1, crop="patch", ignore_index=0)
    with pytest.raises(InputError, match=r"labels view is made from what is to be predicted.*--views L\."):
        probe(tmp_path, data, num_labels=14, ignore_index=0, learning_rates=[0.01])


def test_a_missing_depth_column_is_named(tmp_path):
    CMCModel(tiny_config(views="L,normals")).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="normals is made from a depth column, which dataset lacks"):
        probe(tmp_path, tiny_data(), **QUICK)


def test_probe_scores_an_honest_split_and_refuses_a_swapped_one(folder):
    data = tiny_data()
    assert probe(folder, data, l2=0.1, views=["ab"]).scores["top1_accuracy"] == 1.0  # the label is the tint
    with pytest.raises(InputError, match="27 of the 27 test items"):
        probe(folder, datasets.DatasetDict(train=data["test"], test=data["train"]), l2=0.1)
