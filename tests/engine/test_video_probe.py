import io

import av
import numpy as np
import pytest
import torch

from cmc_eval import InputError, LinearProbe, load_dataset, probe
from cmc_eval.data.content import undecoded
from cmc_eval.engine.folds import plan_fits
from cmc_eval.engine.run import prepare_run
from cmc_eval.features.extraction import Extractor
from cmc_eval.files.video import evenly_spaced_frames
from cmc_eval.targets.classes import evaluate_logits
from tests.data.builders import write
from tests.tiny import TinyNet, tiny_encoder

CLASSES = ["Archery", "Biking"]


def clip(label, seed, length):
    frames = np.random.default_rng(seed).integers(0, 90, (length, 32, 48, 3), np.uint8)
    frames[..., label] += 120
    buffer = io.BytesIO()
    with av.open(buffer, "w", "avi") as container:
        stream = container.add_stream("mpeg4", rate=25, width=48, height=32)
        for frame in [*(av.VideoFrame.from_ndarray(pixels, "rgb24") for pixels in frames), None]:
            container.mux(stream.encode(frame))
    return buffer.getvalue()


@pytest.fixture(scope="module")
def ucf(tmp_path_factory):
    """UCF-101's layout: 9 groups of 3 clips per class, each split testing a third of the groups."""
    names = [*CLASSES, *(f"Class{number}" for number in range(99))]
    files = {"ucfTrainTestlist/classInd.txt": "".join(f"{i} {name}\n" for i, name in enumerate(names, 1))}
    for label, name in enumerate(CLASSES):
        for group, take in np.ndindex(9, 3):
            path = f"{name}/v_{name}_g{group + 1:02}_c{take + 1:02}.avi"
            # The first group looks like the other class, so that split 1 alone makes mistakes.
            files[f"UCF-101/{path}"] = clip(label if group else 1 - label, [label, group, take], 3 + 5 * take)
            for split in range(3):
                listed = f"ucfTrainTestlist/{'test' if group // 3 == split else 'train'}list0{split + 1}.txt"
                files[listed] = files.get(listed, "") + f"{path}\n"
    return {"data_dir": write(tmp_path_factory.mktemp("ucf"), files), "allow_partial": True}


def test_clips_vote_for_their_video():
    class_0 = np.array([0.9, 0.4, 0.4, 0.2, 0.2, 0.2])
    found = evaluate_logits(np.log(np.stack([class_0, 1 - class_0], axis=1)), np.array([0, 1]))
    assert found.scores["top1_accuracy"] == 1.0
    assert found.items["confidence"] == pytest.approx([1.7 / 3, 0.8])


def test_groups_stay_on_one_side_of_validation_and_of_the_interval(ucf):
    repetitions, _ = plan_fits(prepare_run("probe", tiny_encoder(), "ucf101", {"seeds": 4, **ucf}))
    assert len(repetitions) == 4
    for [fold] in repetitions:
        assert len(fold.validation) == 6 and not set(fold.validation.group_names) & set(fold.fitting.group_names)
    result = probe(tiny_encoder(), "ucf101", **ucf)
    assert result.task == "video" and result.dataset["partial"] and result.dataset["test_size"] == 18
    assert result.statistics["top1_accuracy"].totals.ravel().tolist() == [3] * 6
    assert result.protocol["interval"].endswith("over groups")


@pytest.mark.parametrize(
    "options",
    [{}, {"clips": 2, "frames": 3}, {"clips": 2, "frames": 1, "protocol": "cmc", "epochs": 2, "train_batch_size": 8}],
)
def test_the_saved_probe_gives_each_videos_prediction(ucf, tmp_path, options):
    result = probe(tiny_encoder(), "ucf101", out=tmp_path, **ucf, **options)
    model = LinearProbe.from_pretrained(tmp_path / "probe", encoder=TinyNet())
    count = model.config.frames * model.config.clips
    videos = [evenly_spaced_frames(row["video"], count) for row in undecoded(load_dataset("ucf101", **ucf)["test"])]
    logits = model(torch.stack([model.encoder.preprocess(list(frames)) for frames in videos])).logits.detach()
    np.testing.assert_allclose(result.outcomes["confidence"], logits.softmax(1).amax(1), atol=1e-3)
    assert len(logits) == 18  # the 3-frame clips are kept


def test_three_splits_are_averaged_and_each_clip_is_encoded_once(ucf, tmp_path, monkeypatch):
    alone = [probe(tiny_encoder(), "ucf101", config=split, **ucf).scores["top1_accuracy"] for split in (1, 2, 3)]
    encoded, encode = [], Extractor._pass
    monkeypatch.setattr(Extractor, "_pass", lambda self, x, layers: encoded.append(len(x)) or encode(self, x, layers))
    result = probe(tiny_encoder(), "ucf101", all_splits=True, cache_dir=tmp_path, **ucf)
    assert sum(encoded) == 54 * 8
    assert [split["scores"]["top1_accuracy"] for split in result.details["splits"]] == alone
    assert len(set(alone)) > 1 and result.scores["top1_accuracy"] == pytest.approx(np.mean(alone))


def test_the_hmdb51_excerpt_is_too_small_to_validate_on(real_data):
    options = {"data_dir": real_data / "hmdb51", "allow_partial": True}
    with pytest.raises(InputError, match=r"too small to validate on.*--l2"):
        probe(tiny_encoder(), "hmdb51", **options)
    assert probe(tiny_encoder(), "hmdb51", l2=0.1, **options).dataset["test_size"] == 3
