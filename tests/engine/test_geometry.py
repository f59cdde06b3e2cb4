"""Depth, normals and dense kNN, beside scikit-learn and plain loops."""

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import Ridge
from torch.nn import functional
from transformers import TrainingArguments, pipeline

import cmc_eval
from cmc_eval import InputError, compare, probe
from tests import mask_scenes
from tests.data.builders import encoded, noise, write
from tests.mask_scenes import tiny_encoder
from tests.other_targets import depth_data, normals_data, plain_depth_scores
from tests.tiny import save_tiny_vit

METRES = {"depth_scale": 0.001}


def maps_of(model, image, layer):
    pixels = model.image_processor()(image)["pixel_values"]
    return model.encoder.feature_maps(pixels, [layer])[layer]


def test_ridge_on_depth_is_scikit_learns_on_the_known_pixels_of_each_patch():
    data = depth_data()
    result = probe(tiny_encoder(), data, layers="1", last_blocks=1, l2=0.05, **METRES)
    features, targets, weights = [], [], []
    for row in data["train"]:
        grid, depth = maps_of(result.probe, row["image"], "1")[0], torch.tensor(np.asarray(row["depth"]) / 1000)
        total, share = functional.adaptive_avg_pool2d(
            torch.stack([depth.log().nan_to_num(neginf=0), depth.sign()]), grid.shape[1:]
        ).flatten(1)
        features += grid.flatten(1).T.tolist()
        targets += (total / share).nan_to_num().tolist()
        weights += share.tolist()
    variance = np.cov(np.transpose(features), aweights=weights, bias=True).diagonal()
    scale = (variance + variance.mean() / 1000) ** -0.5
    theirs = Ridge(0.05 * sum(weights)).fit(features * scale, targets, weights)
    [ours] = result.probe.heads[0].parts
    np.testing.assert_allclose(ours.weight.detach().flatten(), theirs.coef_ * scale, rtol=1e-3, atol=1e-3)
    assert ours.bias.item() == pytest.approx(theirs.intercept_, abs=1e-3)


@pytest.mark.parametrize("options", [{}, {"protocol": "bins", "epochs": 15, "learning_rates": [0.03, 0.1]}])
def test_depth_is_learnt_cropped_and_saved_as_a_pipeline(tmp_path, options):
    data, encoder = depth_data(40), cmc_eval.FrozenEncoder.from_pretrained("random:timm/test_resnet")
    result = probe(encoder, data, image_size=32, layers="stem", depth_crop="eigen", out=tmp_path, **METRES, **options)
    assert result.scores["rmse"] < 0.7 * result.details["baseline"]["rmse"]
    estimate, scores = pipeline("depth-estimation", model=str(tmp_path / "probe")), []
    for row in data["test"]:
        width, height = row["image"].size
        window = np.s_[int(45 / 480 * height) : int(471 / 480 * height), int(41 / 640 * width) : int(601 / 640 * width)]
        scores.append(plain_depth_scores(estimate(row["image"])["predicted_depth"], row, window))
    assert {key: np.mean([each[key] for each in scores]) for key in scores[0]} == pytest.approx(result.scores, rel=1e-3)
    assert (tmp_path / "report.html").read_text().count("<figure>") == 6


def test_holes_teach_nothing_however_they_are_marked_and_the_baseline_is_the_mean_map():
    def frames(count, hole):
        rows = mask_scenes.scenes(4 * count, count)
        masks = [np.asarray(mask) for mask in rows["mask"][::4]]
        maps = [np.where(mask == 0, hole, mask + 0.5).astype(np.float32) for mask in masks]
        return datasets.Dataset.from_dict({"image": rows["image"][::4], "depth": [*map(Image.fromarray, maps)]})

    zero, *others = (
        probe(tiny_encoder(), {"train": frames(20, hole), "test": frames(5, hole)}, depth_scale=1, max_depth=10)
        for hole in (0, np.nan, np.inf, 65.535)
    )
    assert all(each.scores == zero.scores for each in others) and "at 10 m or beyond" in others[-1].notes[0]
    mean = np.nanmean([np.asarray(each) for each in frames(20, np.nan)["depth"]], axis=0)
    errors = [np.nanmean((mean - np.asarray(each)) ** 2) ** 0.5 for each in frames(5, np.nan)["depth"]]
    assert zero.details["baseline"]["rmse"] == pytest.approx(np.mean(errors), rel=1e-5)


def test_the_bins_head_in_a_trainer_of_ones_own(tmp_path):
    data, model = (
        cmc_eval.load_dataset(depth_data(), **METRES),
        cmc_eval.DepthProbe.from_encoder(tiny_encoder(), layers="0"),
    )
    args = TrainingArguments(tmp_path, learning_rate=0.1, max_steps=20, per_device_eval_batch_size=4, report_to="none")
    trainer = cmc_eval.LinearProbeTrainer(model, args, train_dataset=data["train"], eval_dataset=data["test"])
    before = trainer.evaluate()["eval_rmse"]
    trainer.train()
    after = trainer.evaluate()["eval_rmse"]
    assert after < before / 2 and model.heads[0].parts[0].out_channels == 256
    assert after == pytest.approx(
        np.mean([plain_depth_scores(model.predict(row["image"]), row)["rmse"] for row in data["test"]]), rel=1e-3
    )


def test_normals_from_files_and_from_depth_agree_on_planes_and_are_not_paired(tmp_path):
    x, y = np.meshgrid((np.arange(32) - 16) / 32, (np.arange(24) - 12) / 36)
    for at in range(26):
        tint, split = np.random.default_rng(at).uniform(-0.6, 0.6, 2), "train" if at < 20 else "test"
        away = np.array([*tint, 1])
        colour = (noise(at, (32, 24)) // 16 + 120 + 150 * np.array([*tint, 0])).astype(np.uint8)
        write(
            tmp_path / split,
            {
                f"images/{at}.png": encoded(colour),
                f"depth/{at}.tiff": encoded((2 / (away[0] * x + away[1] * y + 1)).astype(np.float32), "TIFF"),
            },
        )
        (tmp_path / split / "normals").mkdir(exist_ok=True)
        np.save(tmp_path / split / f"normals/{at}.npy", np.tile(-away / np.linalg.norm(away), (24, 32, 1)))
    read = probe(tiny_encoder(), tmp_path, target="normals")
    derived = probe(
        tiny_encoder(), tmp_path, target="normals", normals_from="depth", depth_scale=1, intrinsics=[1, 1.5, 0.5, 0.5]
    )
    assert (
        read.scores == pytest.approx(derived.scores, abs=0.05)
        and read.scores["mean_angle"] < read.details["baseline"]["mean_angle"] / 2
    )
    assert (read.protocol["normals"], derived.protocol["normals"]) == ("from files", "derived from depth")
    assert not compare([read, derived]).pairs


@pytest.mark.parametrize("target", ["depth", "normals"])
@pytest.mark.parametrize("view", ["depth", "normals"])
def test_a_view_made_from_the_target_is_refused(tmp_path, target, view):
    cmc_eval.CMCModel(cmc_eval.CMCConfig(views=["L", view], arch="unet", width=0.05, image_size=32)).save_pretrained(
        tmp_path
    )
    camera = {"intrinsics": "nyu"} if "normals" in (target, view) else {}
    with pytest.raises(InputError, match=f"The {view} view is made from what is to be predicted.*--views L"):
        probe(tmp_path, depth_data(), target=target, **METRES, **camera)
    camera = camera if target == "normals" else {}
    assert probe(tmp_path, depth_data(), target=target, views=["L"], **METRES, **camera).task == target


def resized(data, column):
    return data | {"test": data["test"].map(lambda row: {column: row[column].resize((9, 7))})}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (depth_data, {}, "--target depth needs depth in metres.*--depth-scale"),
        (depth_data, {"target": "normals"}, "Deriving normals needs depth in metres"),
        (depth_data, {"depth_scale": 1}, "at 10 m or beyond. Check --depth-scale, or state the range with --max-depth"),
        (lambda: resized(depth_data(), "depth"), METRES, "Row 0 of test: .* is 9 x 7 pixels, but its image"),
        (lambda: resized(normals_data(), "normals"), {}, "is 9 x 7 pixels"),
        (depth_data, {"target": "normals", "intrinsics": [518, 519, 325, 253], **METRES}, "as fractions"),
        (depth_data, {"epochs": 3, **METRES}, "--epochs does not apply to --protocol ridge"),
        (normals_data, {"target": "depth"}, "needs depth maps, .* it has normals"),
        (
            lambda: {
                name: rows.map(lambda row: {"normals": row["image"].point(lambda v: v // 4 + 100)})
                for name, rows in normals_data().items()
            },
            {},
            "does not hold unit vectors",
        ),
    ],
)
def test_bad_input_is_named_before_the_encoder_is_loaded(data, options, message):
    with pytest.raises(InputError, match=message):
        probe("no/such/encoder", data(), **options)


def test_dense_knn_is_a_plain_search_over_the_training_patches():
    data = mask_scenes.scene_data()
    rows = {name: each.select([at for at in range(len(each)) if at % 4 < 2]) for name, each in data.items()}  # 24 x 32
    result = probe(tiny_encoder(), rows, protocol="knn", layers="1", image_size=24, num_labels=4, ignore_index=0)

    def patches(row):
        return functional.normalize(maps_of(result.probe, row["image"], "1")[0].flatten(1).T)

    keys = torch.cat([patches(row) for row in rows["train"]])
    pixels = functional.one_hot(torch.tensor(np.stack(rows["train"]["mask"][:])).long(), 4)[..., 1:].float()
    shares = pixels.view(-1, 12, 2, 16, 2, 3).mean((2, 4)).flatten(0, 2)
    keys, shares = keys[shares.any(1)], shares[shares.any(1)]
    for row in rows["test"]:
        nearest = (patches(row) @ keys.T).topk(30)
        votes = ((nearest.values / 0.02).softmax(1)[..., None] * shares[nearest.indices]).sum(1)
        expected = functional.interpolate(votes.T.view(1, 3, 12, 16), (24, 32), mode="bilinear")[0].argmax(0) + 1
        np.testing.assert_array_equal(result.probe.segment(row["image"]), expected)
    assert result.layers[0]["patches"] == len(keys)


def test_dense_knn_bounds_its_memory_and_opens_as_a_pipeline(tmp_path):
    data, options = mask_scenes.scene_data(), {"protocol": "knn", "num_labels": 4, "ignore_index": 0, "image_size": 64}
    result = probe(save_tiny_vit(tmp_path / "vit"), data, memory_patches=200, out=tmp_path / "run", **options)
    assert len(result.probe.heads[0].keys) == 200 and result.scores["mean_iou"] > 0.5
    assert pipeline("image-segmentation", model=str(tmp_path / "run/probe"))(data["test"][0]["image"])[0][
        "mask"
    ].size == (32, 24)
    with pytest.raises(InputError, match="--memory-patches must allow"):
        probe(tiny_encoder(), data, memory_patches=5, **options)
