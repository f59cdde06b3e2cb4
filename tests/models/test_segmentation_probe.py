import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import ImageOps
from sklearn.metrics import jaccard_score
from torch.nn import functional

from cmc_eval import FrozenEncoder, InputError, LinearProbeTrainer, SegmentationProbe
from cmc_eval.features import masks as segmentation_pixels
from cmc_eval.features.masks import logits_at, predicted_mask, sample_pixels
from cmc_eval.features.whole_image import WholeImage, whole_image_for
from cmc_eval.models.maps.heads import LinearMapHead, Standardiser
from tests.mask_scenes import scene_data, scenes, tiny_encoder


@pytest.mark.parametrize("size", [(23, 31), (3, 4), (1, 50)])
def test_sampled_and_blockwise_logits_are_those_of_one_plain_upsampling(size, monkeypatch):
    logits = torch.randn(1, 7, 5, 6, generator=torch.Generator().manual_seed(0))
    logits[:, 5] = logits[:, 1]  # a tie, across blocks
    whole = functional.interpolate(logits, size, mode="bilinear")[0]
    places, numbers = sample_pixels(torch.arange(size[0] * size[1]).view(size), 200)
    torch.testing.assert_close(logits_at(logits, places[None])[0], whole.flatten(1)[:, numbers], atol=1e-5, rtol=0)
    monkeypatch.setattr(segmentation_pixels, "_VALUES_AT_ONCE", 2 * size[0] * size[1])
    assert predicted_mask(logits[0], size).tolist() == whole.numpy().argmax(0).tolist()


def test_the_linear_head_is_one_convolution_over_the_joined_maps():
    torch.manual_seed(0)
    head, maps = LinearMapHead([3, 5], 4), [torch.randn(2, 3, 6, 8), torch.randn(2, 5, 3, 4)]
    for parameter in head.parameters():
        torch.nn.init.normal_(parameter)
    joined = torch.cat([maps[0], functional.interpolate(maps[1], (6, 8), mode="bilinear")], 1)
    weight = torch.cat([part.weight for part in head.parts], 1)
    torch.testing.assert_close(head(maps), functional.conv2d(joined, weight, head.parts[0].bias))


def test_standardised_channels_have_unit_variance_and_a_constant_one_is_zero():
    maps = torch.randn(6, 3, 4, 5, generator=torch.Generator().manual_seed(0)) * 9 + torch.arange(6).view(6, 1, 1, 1)
    maps[:, 2] = 7
    standardiser = Standardiser(3)
    standardiser.calibrate(map(Standardiser.moments_of, maps))
    variance, mean = torch.var_mean(standardiser(maps), (0, 2, 3), correction=0)
    assert [*variance, *mean] == pytest.approx([1, 1, 0, 0, 0, 0], abs=2e-3)


def test_the_whole_image_is_kept_in_whole_patches():
    whole = WholeImage(resize=238, crop=(238, 238), multiple=14)
    assert whole.test_window(480, 640).box == (0, 0, 640, 480)
    sizes = [whole.input_size(*size) for size in ((480, 640), (640, 480), (1, 1), (2, 5000))]
    assert sizes == [(238, 322), (322, 238), (238, 238), (238, 952)]


@pytest.mark.parametrize(
    ("name", "asked", "expected"),
    [("test_resnet.r160_in1k", 50, (50, 67)), ("test_vit.r160_in1k", 50, (48, 64)), ("test_convnext", 50, (64, 96))],
)
def test_sizes_are_rounded_where_a_network_would_drop_pixels(name, asked, expected):
    assert whole_image_for(FrozenEncoder.from_pretrained(f"random:timm/{name}"), asked).input_size(3, 4) == expected


def test_an_encoder_of_one_shape_gets_that_shape():
    network = timm.create_model("test_vit", img_size=32, dynamic_img_size=False, num_classes=0)
    encoder = FrozenEncoder.from_module(network, ["blocks.0"], image_size=32)
    assert whole_image_for(encoder).input_size(3, 4) == (32, 32)
    with pytest.raises(InputError, match="cannot take 64-pixel images"):
        whole_image_for(encoder, 64)


def test_trainer_takes_raw_or_transformed_rows_of_any_shapes_and_leaves_the_encoder_alone(tmp_path):
    encoder, data = tiny_encoder(), scene_data(12)
    before = encoder.weights_fingerprint()
    model = SegmentationProbe.from_encoder(encoder, 4, layers="1", ignore_index=0)
    quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "per_device_eval_batch_size": 4}
    args = transformers.TrainingArguments(str(tmp_path), learning_rate=0.2, num_train_epochs=5, use_cpu=True, **quiet)
    mirrored = data["train"].with_transform(lambda rows: {key: [*map(ImageOps.mirror, rows[key])] for key in rows})
    trainer = LinearProbeTrainer(model, args, train_dataset=mirrored, eval_dataset=data["test"])
    trainer.train()
    truth = np.concatenate([np.ravel(mask) for mask in data["test"]["mask"]])
    predicted = np.concatenate([model.segment(image).ravel() for image in data["test"]["image"]])
    expected = jaccard_score(truth[truth != 0], predicted[truth != 0], average="macro")
    assert trainer.evaluate()["eval_mean_iou"] == pytest.approx(expected)
    assert expected > 0.8
    assert encoder.weights_fingerprint() == before


def test_the_loss_estimates_the_full_size_cross_entropy():
    model, rows = SegmentationProbe.from_encoder(tiny_encoder(), 4, head="decoder", ignore_index=0).eval(), scenes(2, 0)
    labels = torch.tensor(np.array(rows["mask"])).long()
    output = model(**model.image_processor()(rows["image"]), labels=labels)
    upsampled = functional.interpolate(output.logits, labels.shape[1:], mode="bilinear")
    assert output.loss.item() == pytest.approx(functional.cross_entropy(upsampled, labels, ignore_index=0).item(), 0.02)


@pytest.mark.parametrize("head", ["linear", "decoder"])
def test_a_saved_probe_segments_through_the_pipeline(head, tmp_path):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=12, num_hidden_layers=11, num_attention_heads=2, image_size=28)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "vit")
    transformers.BitImageProcessor(size={"shortest_edge": 28}, crop_size=28).save_pretrained(tmp_path / "vit")
    encoder = FrozenEncoder.from_pretrained(tmp_path / "vit", image_size=40)
    model = SegmentationProbe.from_encoder(encoder, ["wall", "bed", "sofa"], head=head, last_blocks=3).eval()
    image = scenes(3, 0)["image"][2]
    maps = encoder.feature_maps(model.image_processor()(image)["pixel_values"], model.layers)
    assert maps["block11"].shape[2:] == (4, 3)
    model.calibrate([{layer: grid[0] for layer, grid in maps.items()}])
    for name, parameter in model.heads.named_parameters():
        parameter.data = torch.randn(parameter.shape) * ("bias" not in name)
    model.save_pretrained(tmp_path / "probe")
    expected = model.segment(image)
    found = transformers.pipeline("image-segmentation", model=str(tmp_path / "probe"), device="cpu")(image)
    assert len(found) == len(np.unique(expected)) > 1
    for each in found:
        assert np.array_equal(np.asarray(each["mask"]) > 0, expected == model.config.label2id[each["label"]])
