"""A saved probe reads a file as its run did, for every target and every kind of pixel."""

import numpy as np
import pytest
import timm
import torch
import transformers
from transformers import AutoModel, pipeline

import cmc_eval
from cmc_eval import FrozenEncoder, InputError
from cmc_eval.targets import classes, depth, masks, normals, numbers, tags
from tests.data.builders import encoded, noise, write
from tests.rasters import mean_encoder, save, save_small_resnet, write_classes
from tests.tiny import save_tiny_resnet

pytestmark = pytest.mark.usefixtures("undrawn_charts")

# The type, the least value, the span, the bands, the container and the options.
PIXELS = {
    "8-bit": ("uint8", 0, 255, 3, "png", {}),
    "8-bit, 4 bands": ("uint8", 0, 255, 4, "bare tiff", {"bands": [3, 0, 1]}),
    "12-bit grey": ("uint16", 0, 4095, 1, "png", {}),
    "signed DICOM": ("int16", -1000, 1400, 1, "dicom", {"value_range": (-500, 300)}),
    "float, 13 bands": ("float32", -20, 25, 13, "npy first", {}),
}
TARGETS = {
    "class": (classes.Classes, "label", lambda level: "ab"[level > 0.5]),
    "tags": (tags.Tags, "tags", lambda level: ";".join(f"t{tag}" for tag in range(7) if (level * 7 + tag) % 3 < 1.5)),
    "number": (numbers.Numbers, "score", lambda level: f"{level:.4f}"),
    "mask": (masks.Masks, "mask", lambda levels: (levels > 0.5).astype(np.uint8)),
    "depth": (depth.Depth, "depth", lambda levels: (1 + levels).astype(np.float32)),
    "normals": (normals.Normals, "normals", lambda levels: np.dstack([np.sin(levels), 0 * levels, np.cos(levels)])),
}


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    cmc_eval.register()
    built = {}
    for channels in (3, 13):
        save_small_resnet(folder / "weights.pt", channels)
        built[channels] = FrozenEncoder.from_pretrained("test_resnet", weights=folder / "weights.pt", image_size=64)
    return built


def write_table(root, kind, target):
    """Returns the test files."""
    dtype, low, span, bands, container, _ = PIXELS[kind]
    _, column, truth_of = TARGETS[target]
    rng = np.random.default_rng(0)
    lines = [f"image,split,{column}"]
    files = []
    for number in range(20):
        levels = rng.uniform(0, 1, (2, 2, 1)).repeat(16, 0).repeat(20, 1)
        values = low + span * (0.7 * levels + rng.uniform(0, 0.3, (32, 40, bands)))
        files.append(save(root / f"{number:02d}", values.astype(dtype), container))
        if column in ("mask", "depth", "normals"):
            truth = save(root / f"truth/t{number}", truth_of(levels), "npy").relative_to(root)
        else:
            truth = truth_of(number * 0.37 % 1)
        lines.append(f"{files[-1].name},{'train' if number < 16 else 'test'},{truth}")
    (root / "table.csv").write_text("\n".join(lines))
    return [str(file) for file in files[16:]]


@pytest.mark.parametrize("kind", PIXELS)
@pytest.mark.parametrize("target", TARGETS)
def test_a_saved_probe_gives_its_runs_predictions_from_paths(tmp_path, monkeypatch, encoders, kind, target):
    files = write_table(tmp_path / "data", kind, target)
    target_class, column, _ = TARGETS[target]
    predictions = []

    def evaluate(self, examples, prediction, train, stock=target_class.evaluate):
        prediction = prediction if isinstance(prediction, np.ndarray) else list(prediction)
        if examples.split.name == "test":
            predictions.append(prediction)
        return stock(self, examples, prediction, train)

    monkeypatch.setattr(target_class, "evaluate", evaluate)
    options = {
        "mask": {"num_labels": 2, "epochs": 1, "learning_rates": 0.003},
        "depth": {"depth_scale": 1, "l2": 0.1},
    }.get(target, {"l2": 0.1}) | PIXELS[kind][5]
    encoder = encoders[13 if "13" in kind else 3]
    cmc_eval.probe(encoder, tmp_path / "data/table.csv", target=target, out=tmp_path / "run", **options)
    folder = str(tmp_path / "run/probe")
    model = AutoModel.from_pretrained(folder)
    of_run = predictions[0]

    if column not in ("mask", "depth", "normals"):
        np.testing.assert_allclose(model(model.encoder.preprocess(files)).logits.detach(), of_run, rtol=2e-3, atol=2e-3)
        for answers, logits in zip(
            pipeline("image-classification", folder)(files, function_to_apply="none"), of_run, strict=True
        ):
            scores = {answer["label"]: answer["score"] for answer in answers}
            assert [scores[name] for name in model.config.id2label.values()] == pytest.approx(
                logits, rel=2e-3, abs=2e-3
            )
        return

    expected = torch.nn.functional.interpolate(of_run[0][None], (32, 40), mode="bilinear")[0]
    if target == "mask":
        np.testing.assert_array_equal(model.segment(files[0]), expected.argmax(0))
        for part in pipeline("image-segmentation", folder)(files[0]):
            np.testing.assert_array_equal(
                np.asarray(part["mask"]) > 0, expected.argmax(0) == model.config.label2id[part["label"]]
            )
    elif target == "depth":
        np.testing.assert_allclose(model.predict(files[0]), expected[0].exp(), rtol=1e-3)
        np.testing.assert_allclose(
            pipeline("depth-estimation", folder)(files[0])["predicted_depth"], expected[0].exp(), rtol=1e-3
        )
    else:
        np.testing.assert_allclose(
            model.predict(files[0]), (expected / expected.norm(dim=0)).permute(1, 2, 0), atol=1e-3
        )


def twelve_bit(label, rng):
    return rng.integers(0, 2000, (12, 12, 1), np.uint16) + np.uint16(2000 * label)


def test_a_probe_refuses_files_unlike_its_own_and_takes_a_photo_as_black_to_white(tmp_path):
    files = write_classes(tmp_path, twelve_bit, "png")
    encoder = cmc_eval.probe(mean_encoder(3), tmp_path).probe.encoder
    with pytest.raises(InputError, match="6 bands, and the training images have 1"):
        encoder.preprocess(np.zeros((12, 12, 6), np.uint16))
    with pytest.raises(InputError, match="holds float values"):
        encoder.preprocess(np.full((12, 12), 0.5))
    assert encoder.preprocess(encoded(np.full((12, 12), 255, np.uint8))).numpy().min() == 65535
    with pytest.raises(InputError, match="do not tell black and white"):
        mean_encoder(3).preprocess(files[0])


def test_a_trainer_takes_the_range_of_its_training_set(tmp_path):
    write_classes(tmp_path / "data", twelve_bit, "npy")
    data = cmc_eval.load_dataset(tmp_path / "data")
    model = cmc_eval.LinearProbe.from_encoder(mean_encoder(1), ["a", "b"])
    arguments = transformers.TrainingArguments(
        tmp_path / "out", learning_rate=0.1, report_to="none", save_strategy="no"
    )
    trainer = cmc_eval.LinearProbeTrainer(model, arguments, train_dataset=data["train"], eval_dataset=data["test"])
    trainer.train()
    assert trainer.evaluate()["eval_top1_accuracy"] == 1
    model.save_pretrained(tmp_path / "probe")
    loaded = cmc_eval.LinearProbe.from_pretrained(tmp_path / "probe", encoder=torch.nn.AdaptiveAvgPool2d(1))
    assert loaded.encoder.preprocessing.pixels.value_range == pytest.approx((0, 3999), abs=5)


def test_other_models_keep_the_stock_pipeline(tmp_path):
    cmc_eval.register()
    save_tiny_resnet(tmp_path)
    model = transformers.ResNetForImageClassification.from_pretrained(tmp_path, num_labels=8)
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    file = str(write(tmp_path, ["a.png"]) / "a.png")
    stock = transformers.ImageClassificationPipeline(model, image_processor=processor)(file)
    assert pipeline("image-classification", model, image_processor=processor)(file) == stock and len(stock) == 5


@pytest.mark.parametrize("channels", [1, 13])
def test_an_encoder_gets_the_channels_that_it_was_trained_on(tmp_path, channels):
    network = save_small_resnet(tmp_path / "weights.pt", channels)
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32, channels), np.uint8)
    mean = np.linspace(0.3, 0.6, channels)
    normalised = torch.tensor((pixels / 255 - mean) / 0.25).float().permute(2, 0, 1)[None]
    options = {"image_size": 32, "mean": mean, "std": 0.25}

    config = transformers.ResNetConfig(num_channels=channels, embedding_size=4, hidden_sizes=[8], depths=[1])
    other = transformers.ResNetModel(config).eval()
    other.save_pretrained(tmp_path / "other")
    transformers.ViTImageProcessor(size=32, image_mean=mean.tolist(), image_std=[0.25] * channels).save_pretrained(
        tmp_path / "other"
    )
    FrozenEncoder.from_pretrained("test_resnet", weights=tmp_path / "weights.pt", **options).save_pretrained(
        tmp_path / "saved"
    )
    for encoder, expected in (
        (FrozenEncoder.from_pretrained(tmp_path / "saved"), network(normalised)),
        (FrozenEncoder.from_module(network, **options), network(normalised)),
        (FrozenEncoder.from_pretrained(tmp_path / "other"), other(normalised).pooler_output.flatten(1)),
    ):
        [features] = encoder(encoder.preprocess(pixels)).values()
        torch.testing.assert_close(features, expected, atol=1e-4, rtol=1e-4)
        assert not [finding for finding in encoder.backbone.findings if finding.is_caveat]

    assumed = FrozenEncoder.from_module(network, image_size=32)
    assert assumed.preprocessing.channels == channels
    assert [finding.code for finding in assumed.backbone.findings] == ["normalisation_assumed"]
    with pytest.raises(InputError, match=f"--mean has 3 values, and the encoder takes {channels}"):
        FrozenEncoder.from_pretrained(tmp_path / "saved", mean=(0.1, 0.2, 0.3))


def test_one_mean_serves_rgb_and_a_module_that_makes_its_own_grey_takes_rgb():
    class Greying(torch.nn.Sequential):
        def forward(self, pixels):
            return super().forward(pixels.mean(1, keepdim=True))

    for module in (timm.create_model("test_resnet"), Greying(torch.nn.Conv2d(1, 2, 3))):
        encoder = FrozenEncoder.from_module(module, mean=0.5, std=0.25, image_size=32)
        assert (encoder.preprocessing.mean, encoder.preprocessing.std) == ((0.5,) * 3, (0.25,) * 3)
        assert encoder.preprocess(noise()).shape == (1, 3, 32, 32)
