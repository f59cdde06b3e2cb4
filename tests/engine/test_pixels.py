"""Every band and bit reaches the encoder, or the run is refused with the option that settles it."""

import base64
import io
import re

import datasets
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import cmc_eval
from cmc_eval import InputError, load_dataset, probe
from cmc_eval.cli.main import main
from cmc_eval.data.facts import describe
from tests.data.builders import encoded, noise, write
from tests.patients import codes
from tests.rasters import mean_encoder, save, save_dicom, write_banded_classes, write_classes
from tests.tiny import save_tiny_resnet, tiny_encoder

pytestmark = pytest.mark.usefixtures("undrawn_charts")

# The least stored value, and how far the values reach from it.
VALUES = {
    "uint8": [(0, 255), (100, 31)],
    "uint16": [(0, 65535), (0, 4095), (32768, 255), (60000, 15)],
    "int16": [(-1024, 4095), (-20000, 63), (-32768, 65535)],
    "int32": [(1_000_000, 255)],
    "float32": [(0, 1), (-30, 25), (1000, 0.5), (0, 1e-4)],
    "float64": [(1e6, 1e-3)],
}
CONTAINERS = ["interleaved", "planar", "pages", "bare tiff", "npy", "npy first", "png", "dicom", "tensor", "arrow"]


def with_signal(dtype, low, span, bands, band, size=(14, 17)):
    def make(label, rng):
        shares = rng.uniform(0, 0.6, (*size, bands))
        shares[..., band] += 0.4 * label
        return (low + span * shares).astype(dtype)

    return make


def in_memory(make, container):
    rng = np.random.default_rng(0)
    splits = {}
    for split, count in (("train", 24), ("test", 12)):
        labels = np.arange(count) % 2
        images = np.stack([make(label, rng) for label in labels])
        if container == "tensor":
            splits[split] = torch.utils.data.TensorDataset(
                torch.tensor(images).permute(0, 3, 1, 2), torch.tensor(labels)
            )
        else:
            features = datasets.Features(
                image=datasets.Array3D(images.shape[1:], str(images.dtype)), label=datasets.ClassLabel(names=["a", "b"])
            )
            splits[split] = datasets.Dataset.from_dict({"image": images, "label": labels}, features)
    return splits


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_a_signal_in_any_band_or_bit_range_is_learnt_or_the_option_is_named(tmp_path, seed):
    rng = np.random.default_rng(seed)
    container = CONTAINERS[seed % len(CONTAINERS)]
    dtype = rng.choice({"png": ["uint8", "uint16"], "dicom": ["uint8", "uint16", "int16"]}.get(container, list(VALUES)))
    bands = int(rng.choice({"png": [1, 3], "dicom": [1]}.get(container, [1, 2, 3, 4, 6, 13])))
    band = int(rng.integers(bands))
    make = with_signal(dtype, *VALUES[dtype][rng.integers(len(VALUES[dtype]))], bands, band)
    data = tmp_path
    if container in ("tensor", "arrow"):
        data = in_memory(make, container)
    else:
        write_classes(tmp_path, make, container)

    def accuracy(channels, **options):
        return probe(mean_encoder(channels), data, l2=0.01, **options).scores["top1_accuracy"]

    assert accuracy(bands) == 1
    if bands in (1, 3):
        assert accuracy(3) == 1
    else:
        with pytest.raises(InputError, match=f"{bands} bands, and the encoder takes 3 channels.*--bands"):
            accuracy(3)
        assert accuracy(3, bands=[(band + 1) % bands, band, band]) == 1


def reading_of(data, **options):
    return describe(load_dataset(data, **options)).pixels


def test_one_range_serves_floats_of_which_some_pass_one(tmp_path):
    def make(label, rng):
        values = with_signal("float32", 0, 1, 1, 0)(label, rng)
        values[0, 0] = rng.choice([0.5, 1.2])
        return values

    write_classes(tmp_path, make, "planar")
    result = probe(mean_encoder(3), tmp_path)
    assert result.scores["top1_accuracy"] == 1
    assert result.encoder["preprocessing"]["pixels"]["value_range"] == pytest.approx([0, 1.2], abs=1e-3)


def test_the_range_is_the_types_or_else_that_of_train_alone(tmp_path):
    def ramp(low, high):
        return np.linspace(low, high, 64).reshape(8, 8, 1).astype(np.uint16)

    for name, low, high in (("train/a/1", 100, 900), ("train/b/2", 200, 3000), ("test/a/3", 5000, 9000)):
        save(tmp_path / name, ramp(low, high), "png")
    data = load_dataset(tmp_path)
    assert describe(data).pixels.value_range == (100, 3000)
    assert [finding.code for finding in describe(data).findings if finding.is_caveat] == ["values_clipped"]
    assert reading_of({"train": data["test"], "test": data["train"]}).value_range == (5000, 9000)
    assert reading_of(dict(load_dataset(tmp_path, value_range="0,10000"))).value_range == (0, 10000)
    save(tmp_path / "train/b/4", ramp(0, 60000), "png")
    assert reading_of(tmp_path).value_range == (0, 65535)


def test_the_range_and_the_bands_are_part_of_the_caches_key(tmp_path):
    write_classes(tmp_path / "data", with_signal("uint16", 0, 4095, 6, 5), "planar")

    def features(**options):
        return np.load(
            cmc_eval.extract(mean_encoder(3), tmp_path / "data", out=tmp_path / "out", **options) / "test/output.npy"
        )

    stored = np.stack([tifffile.imread(file) for file in sorted(tmp_path.glob("data/test/*/*"))])
    for bands, (low, high) in (([5, 0, 1], (0, 4095)), ([5, 0, 1], (-500, 8000)), ([2, 1, 0], (-500, 8000))):
        expected = ((stored[:, bands, :, 1:-1].mean(axis=(2, 3)) - low) / (high - low) - 0.5) / 0.25
        np.testing.assert_allclose(features(bands=bands, value_range=(low, high)), expected, atol=0.04)


def test_infrared_is_no_transparency_and_a_pngs_alpha_is(tmp_path):
    pixel = np.full((8, 8, 4), (41, 71, 110, 10), np.uint8)
    for source in (save(tmp_path / "a", pixel, "bare tiff"), torch.tensor(pixel).permute(2, 0, 1)):
        assert (mean_encoder(4).preprocess(source)[0, :, 0, 0].numpy() / 257).tolist() == [41, 71, 110, 10]
        with pytest.raises(InputError, match=r"4 bands.*3 channels"):
            mean_encoder(3).preprocess(source)
    assert mean_encoder(3).preprocess(encoded(pixel))[0, :, 0, 0].tolist() == [247, 248, 249]
    pixel[..., 3] = 255
    assert mean_encoder(3).preprocess(encoded(pixel, "TIFF"))[0, :, 0, 0].tolist() == [41, 71, 110]


def test_a_grey_encoder_takes_grey_in_any_form_and_no_colour():
    grey = noise(size=(8, 8))[..., 0]
    for source in (encoded(grey), encoded(np.dstack([grey] * 3))):
        np.testing.assert_array_equal(mean_encoder(1).preprocess(source)[0, 0].numpy() / 257, grey)
    with pytest.raises(InputError, match=r"3 bands, and the encoder takes 1 channel.*--bands 0"):
        mean_encoder(1).preprocess(encoded(noise()))


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (np.ones((14, 17, 5), np.float32), r"odd\.tif of test has 5 bands, and .* has 6"),
        (np.full((14, 17, 6), np.nan, np.float32), r"odd\.tif has NaN or infinite pixels"),
        (np.full((14, 17, 6), np.inf, np.float32), r"odd\.tif has NaN or infinite pixels"),
        (np.full((14, 17, 6), 900, np.uint16), r"mixes types.*odd\.tif.*--value-range"),
    ],
    ids=["bands", "nan", "infinity", "type"],
)
def test_an_odd_file_is_named(tmp_path, capsys, odd, message):
    write_classes(tmp_path, with_signal("float32", 0, 1, 6, 0), "planar")
    save(tmp_path / "test/a/odd", odd, "planar")
    with pytest.raises(InputError, match=message):
        load_dataset(tmp_path)
    if odd.dtype.kind == "f":
        assert main(["check-dataset", str(tmp_path)]) == 1
        assert "odd.tif has" in capsys.readouterr().out


@pytest.mark.parametrize("marker", [np.nan, -9999])
def test_missing_data_is_black_if_declared_and_else_refused(tmp_path, marker):
    write_classes(tmp_path, with_signal("float32", 10, 5, 1, 0), "planar")
    values = np.full((8, 8), 12, np.float32)
    values[:4] = marker
    file = tmp_path / "train/a/holed.tif"
    tifffile.imwrite(file, values)
    with pytest.raises(InputError, match=r"holed\.tif.*(GDAL_NODATA|-9999.*--value-range 10)"):
        load_dataset(tmp_path)
    tifffile.imwrite(file, values, extratags=[(42113, "s", 0, str(marker))])
    reading = reading_of(tmp_path)
    assert reading.value_range == pytest.approx((10, 15), abs=0.01)
    assert np.asarray(reading.planes(file, 1)[0])[:, 0] == pytest.approx([0] * 4 + [102] * 4, abs=0.5)


def test_photos_may_have_a_deep_one_or_an_animation_among_them(tmp_path):
    write(tmp_path, ["train/a/1.jpg", "train/b/2.png"])
    deep = save(tmp_path / "train/b/3", noise().astype(np.uint16) * 257, "png")
    frames = [Image.fromarray(noise(seed)) for seed in range(2)]
    frames[0].save(tmp_path / "train/a/4.gif", save_all=True, append_images=frames[1:])
    facts = describe(load_dataset(tmp_path))
    np.testing.assert_array_equal(facts.pixels.planes(deep, 3)[0], noise())
    assert [finding.code for finding in facts.findings] == ["first_frame_only"]


@pytest.mark.parametrize("profile_bytes", [0, 500, 20_000])  # which moves the mark of an animation far into the file
@pytest.mark.parametrize("suffix", ["png", "webp", "avif"])
def test_every_kind_of_animation_gets_the_caveat_and_no_still_does(tmp_path, suffix, profile_bytes):
    write(tmp_path, ["train/a/1.jpg", "train/b/2.png"])
    first, second = (Image.fromarray(noise(seed)) for seed in range(2))
    profile = np.random.default_rng(0).bytes(profile_bytes)
    first.save(tmp_path / f"train/a/still.{suffix}", icc_profile=profile)
    second.save(tmp_path / f"train/b/moving.{suffix}", icc_profile=profile, save_all=True, append_images=[first])
    [finding] = describe(load_dataset(tmp_path)).findings
    assert finding.code == "first_frame_only" and f"moving.{suffix} of train is an animation" in finding.message


def test_a_sixteen_bit_animation_gets_the_caveat(tmp_path):
    frames = [Image.fromarray(noise(seed)[..., 0].astype(np.uint16) * 257) for seed in range(3)]
    for name, later_frames in (("a", frames[1:2]), ("b", [])):
        (tmp_path / "train" / name).mkdir(parents=True)
        frames.pop().save(tmp_path / "train" / name / "1.png", save_all=True, append_images=later_frames)
    assert "first_frame_only" in [finding.code for finding in describe(load_dataset(tmp_path)).findings]


def test_dicom_is_read_in_its_units_and_with_bright_for_high(tmp_path):
    rng = np.random.default_rng(0)
    shown = {}
    for number in range(36):
        values = with_signal("uint16", 0, 4095, 1, 0)(number % 2, rng)[..., 0]
        name = tmp_path / ("train" if number < 24 else "test") / "ab"[number % 2] / f"IM{number}"
        if number % 4 < 2:
            shown[save_dicom(name.with_suffix(".dcm"), 4095 - values, "MONOCHROME1", 12)] = values
        else:
            shown[save_dicom(name, values, bits=12)] = values
    result = probe(mean_encoder(1), tmp_path)
    assert (result.scores["top1_accuracy"], result.dataset["test_size"]) == (1, 12)
    for file, values in shown.items():
        np.testing.assert_allclose(reading_of(tmp_path).planes(file, 1)[0], values / 4095 * 255, atol=1e-3)

    ct = save_dicom(
        tmp_path / "ct.dcm", np.array([[24, 1024, 1424]], np.uint16), RescaleSlope=1, RescaleIntercept=-1024
    )
    assert cmc_eval.files.images.read_channels(ct, "image").ravel().tolist() == [-1000, 0, 400]
    with pytest.raises(InputError, match=r"volume\.dcm has 3 frames"):
        cmc_eval.read_image(save_dicom(tmp_path / "volume.dcm", np.zeros((3, 8, 8), np.uint16)))


@pytest.mark.parametrize(("name", "message"), [("x.nii.gz", r"x\.nii\.gz.*each slice"), ("x.h5", r"only \.h5 files")])
def test_a_format_that_is_not_read_is_named(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write(tmp_path, {f"a/{name}": b"1", f"b/{name}": b"2"}))


def test_arrays_that_are_no_images_stay_out(tmp_path):
    write(tmp_path, ["train/a/1.png", "train/b/2.png"])
    for name in ("train/a/1.npy", "train/mean.npy", "features.npy"):
        np.save(tmp_path / name, np.zeros(5))
    save(tmp_path / "train/b/3", noise(3), "npy")
    assert len(load_dataset(tmp_path)["train"]) == 3


def test_tiles_that_differ_only_in_a_further_band_are_no_copies_and_equal_ones_are(tmp_path):
    scene = noise(size=(16, 16)).astype(np.uint16)

    def make(label, rng):
        return np.dstack([scene, with_signal("uint16", 0, 255, 1, 0, (16, 16))(label, rng)])

    [first, *_] = write_classes(tmp_path, make, "interleaved")
    save(tmp_path / "train/a/again", tifffile.imread(first), "npy")
    assert probe(mean_encoder(4), tmp_path).dataset["overlap"]["train_items_left_out"] == 1


def test_a_further_test_set_is_read_as_train_is_or_refused(tmp_path):
    write_classes(tmp_path / "main", with_signal("uint16", 0, 4095, 1, 0), "png")
    write_classes(tmp_path / "alike", with_signal("uint16", 50, 4000, 1, 0, (9, 9)), "npy")
    write_classes(tmp_path / "other", with_signal("uint16", 30000, 4095, 1, 0), "png")
    result = probe(mean_encoder(3), tmp_path / "main", test_sets={"alike": tmp_path / "alike"})
    assert result.details["test_sets"]["alike"]["scores"]["top1_accuracy"] == 1
    with pytest.raises(InputError, match="--test-set other: its values run from 30000"):
        probe(mean_encoder(3), tmp_path / "main", test_sets={"other": tmp_path / "other"})


def test_the_command_takes_a_negative_range_and_its_report_can_be_seen(tmp_path):
    write_classes(tmp_path / "data", with_signal("int16", -1000, 40, 6, 5), "planar")
    save_tiny_resnet(tmp_path / "encoder")
    arguments = ["probe", "--encoder", tmp_path / "encoder", "--dataset", tmp_path / "data", "--out", tmp_path / "run"]
    assert main([*map(str, arguments), "--bands", "3,2,1", "--value-range", "-1000,400"]) == 0
    result = cmc_eval.Result.load(tmp_path / "run")
    pixels = result.encoder["preprocessing"]["pixels"]
    assert (pixels["bands"], pixels["value_range"]) == ([3, 2, 1], [-1000, 400])
    pictures = re.findall(r"data:image/(?:jpeg|png|webp);base64,([^\"]+)", (tmp_path / "run/report.html").read_text())
    assert pictures and all(np.std(Image.open(io.BytesIO(base64.b64decode(each)))) > 20 for each in pictures)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bands": [0, 1, 6]}, "names band 6.* have 6 bands"),
        ({"bands": [0, 1]}, "--bands names 2 bands, and the encoder takes 3"),
        ({"bands": "r,g,b"}, "whole numbers"),
        ({"value_range": (5, 5)}, "the lower first"),
        ({"value_range": "0,nan"}, "the lower first"),
        ({"value_range": (0, 5), "bit_depth": 12}, "says the same"),
        ({"depth_holes": 5}, "has no depth"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    write_classes(tmp_path, with_signal("uint16", 0, 4095, 6, 0), "planar")
    with pytest.raises(InputError, match=message):
        probe(mean_encoder(3), tmp_path, **options)


@pytest.mark.parametrize("marker", [65535, 32000, -1])
def test_a_mark_for_no_depth_is_a_hole_or_is_named(tmp_path, marker):
    rng = np.random.default_rng(0)
    for number in range(16):
        depth = rng.integers(1000, 4000, (2, 2, 1)).repeat(8, 0).repeat(8, 1)
        for root, hole in (("plain", 0), ("marked", marker)):
            folder = tmp_path / root / ("train" if number < 12 else "test")
            save(folder / f"images/{number}", (depth // 16).astype(np.uint8), "png")
            holed = np.where(np.arange(16)[:, None, None] < 3, hole, depth)
            save(folder / f"depth/{number}", holed.astype(np.int16 if hole < 0 else np.uint16), "planar")
    encoder = cmc_eval.FrozenEncoder.from_module(torch.nn.AvgPool2d(2), image_size=16)
    options = {"depth_scale": 0.001, "l2": 0.1}
    if marker != 65535:
        with pytest.raises(InputError, match=f"--depth-holes {marker}"):
            probe(encoder, tmp_path / "marked", **options)
        options["depth_holes"] = marker
    marked = probe(encoder, tmp_path / "marked", **options)
    assert marked.scores == probe(encoder, tmp_path / "plain", depth_scale=0.001, l2=0.1).scores
    assert "depth_out_of_range" not in codes(marked)


def test_a_loaded_dataset_of_many_bands_can_be_loaded_again_and_again(tmp_path):
    data = load_dataset(write_banded_classes(tmp_path), bands=[5, 2, 1])
    again = load_dataset(load_dataset(data))
    assert again["train"]["label"][:] == data["train"]["label"][:]
    assert probe(tiny_encoder(), again).scores == probe(tiny_encoder(), tmp_path, bands=[5, 2, 1]).scores
