"""A copy is the same picture, not the same bytes; and a picture that only looks alike is no copy."""

import json

import datasets
import numpy as np
import pytest
from PIL import Image, ImageOps

import cmc_eval
from benchmarks.copies import count_joined, keys_of, saved_again
from cmc_eval.cli.main import main
from cmc_eval.data import copies
from cmc_eval.data.content import as_keys
from cmc_eval.data.likeness import THUMBNAIL_BYTES
from cmc_eval.data.near_pairs import near_pairs
from tests.data.builders import encoded, noise, write
from tests.patients import codes, pixel_encoder
from tests.released.pinned_cases import clip

pytestmark = pytest.mark.usefixtures("undrawn_charts")


def photo(seed, size=(96, 64)):
    return Image.fromarray(noise(seed, (9, 6))).resize(size, Image.Resampling.BICUBIC)


def are_copies(tmp_path, first, second, suffix="png"):
    write(tmp_path, {f"1.{suffix}": first, f"2.{suffix}": second})
    paths = [str(tmp_path / f"{number}.{suffix}") for number in (1, 2)]
    return len(set(as_keys(copies.copy_keys_of_files(paths, suffix == "avi", tmp_path / "cache")))) == 1


LARGE = photo(0, (1001, 667))
SAVED_AGAIN = {
    "as JPEG": (photo(0), encoded(photo(0), "JPEG", quality=75)),
    "as WebP": (photo(0), encoded(photo(0), "WEBP")),
    "large, as JPEG": (LARGE, encoded(LARGE, "JPEG", quality=75)),
    "smaller": (LARGE, encoded(LARGE.resize((300, 200)), "JPEG", quality=90)),
    "turned by its tag": (LARGE, encoded(LARGE.transpose(Image.Transpose.ROTATE_90), "JPEG", orientation=6)),
    "blank": (Image.new("L", (9, 9), 255), encoded(Image.new("RGB", (9, 9), "white"), "BMP")),
}


@pytest.mark.parametrize("way", SAVED_AGAIN)
def test_a_picture_saved_again_is_a_copy(way, tmp_path):
    assert are_copies(tmp_path, encoded(SAVED_AGAIN[way][0]), SAVED_AGAIN[way][1])


def marked(image, side, change):
    pixels = np.array(image).astype(int)
    pixels[40 : 40 + side, 40 : 40 + side] += np.where(pixels[40, 40].mean() < 128, change, -change)
    return pixels.clip(0, 255).astype(np.uint8)


STRIPES = np.tile(np.uint8([0, 255]), (64, 32))
LOOKALIKES = {
    "a faint defect": (LARGE, marked(LARGE, 8, 30)),
    "one bright pixel": (LARGE, marked(LARGE, 1, 110)),
    "in grey": (photo(0), photo(0).convert("L")),
    "mirrored": (photo(0), ImageOps.mirror(photo(0))),
    "two dark noises": (noise(1, (64, 64)) // 32, noise(2, (64, 64)) // 32),
    "two flat colours": (Image.new("RGB", (9, 9), (0, 1, 0)), Image.new("RGB", (9, 9), (0, 2, 0))),
    "stripes across and down": (STRIPES, STRIPES.T.copy()),
}


@pytest.mark.parametrize("way", LOOKALIKES)
def test_a_picture_with_the_same_thumbnail_need_be_no_copy(way, tmp_path):
    assert not are_copies(tmp_path, *map(encoded, LOOKALIKES[way]))


def test_a_video_in_another_file_is_a_copy(tmp_path):
    first, second = (clip(np.random.default_rng(seed), 0) for seed in (0, 1))
    assert are_copies(tmp_path, first, first + b"\0\0", "avi") and not are_copies(tmp_path, first, second, "avi")


def noise_jpegs(comment, quality):
    """Sixty pictures with random labels, by the path of each."""
    return {
        f"{'ab'[seed % 2]}/{seed}{comment}.jpg": encoded(
            noise(seed, (32, 32)), "JPEG", quality=quality, comment=comment
        )
        for seed in range(60)
    }


@pytest.mark.parametrize("quality", [95, 80])
def test_noise_saved_again_in_one_folder_scores_chance(tmp_path, quality):
    write(tmp_path, noise_jpegs("", 95) | noise_jpegs("again", quality))
    data = cmc_eval.load_dataset(tmp_path)
    assert len(set(keys_of(data["test"], cache_dir=tmp_path / ".cache")[0])) == 12
    result = cmc_eval.probe(pixel_encoder(), data, folds=5, l2=0.01)
    assert len(set(result.outcomes["unit"])) == 60 and result.scores["top1_accuracy"] < 0.7


def test_copies_in_a_given_test_split_leave_train_and_check_dataset_lists_them(tmp_path, capsys):
    write(tmp_path / "train", noise_jpegs("", 95))
    write(tmp_path / "test", dict(list(noise_jpegs("again", 90).items())[:24]))
    result = cmc_eval.probe(pixel_encoder(), tmp_path, l2=0.01)
    assert (result.dataset["train_size"], result.dataset["test_size"]) == (36, 24) and "overlap_dropped" in codes(
        result
    )
    assert result.scores["top1_accuracy"] < 0.75
    features = cmc_eval.extract(pixel_encoder(), tmp_path, out=tmp_path / ".features")
    assert cmc_eval.probe("precomputed", features, l2=0.01).scores == result.scores
    assert cmc_eval.probe(pixel_encoder(), tmp_path, l2=0.01, overlap="keep").scores["top1_accuracy"] > 0.9
    assert "overlap_kept" in codes(cmc_eval.probe(pixel_encoder(), tmp_path, protocol="mieb"))
    capsys.readouterr()
    main(["check-dataset", str(tmp_path), "--json"])
    assert len(json.loads(capsys.readouterr().out)["shared_items"]) == 24


def test_nothing_is_decoded_twice(tmp_path, monkeypatch):
    decoded, thumbnail_of = [], copies.thumbnail_of
    monkeypatch.setattr(copies, "thumbnail_of", lambda *given: decoded.append(1) or thumbnail_of(*given))
    rows = datasets.Dataset.from_dict({"image": [photo(seed) for seed in range(6)]})
    for count, expected in ((5, 5), (5, 5), (6, 6)):
        keys_of(rows.select(range(count)), cache_dir=tmp_path)
        assert len(decoded) == expected


def test_the_search_finds_planted_pairs_and_proposes_few_where_all_are_alike():
    rng = np.random.default_rng(0)
    thumbnails = rng.integers(10, 246, (1500, THUMBNAIL_BYTES))
    both = np.concatenate([thumbnails, thumbnails + rng.integers(-2, 3, thumbnails.shape)]).astype(np.uint8)
    assert near_pairs(both).tolist() == [[row, row + 1500] for row in range(1500)]
    assert len(near_pairs((thumbnails[0] + rng.integers(-1, 2, thumbnails.shape)).astype(np.uint8))) <= 3 * 1500


def test_real_photos_saved_again_are_found_and_real_digits_are_not_joined(real_data, tmp_path):
    photos = cmc_eval.load_dataset(real_data / "stl10_parquet")["train"].select(range(600))
    first, second = keys_of(photos, saved_again(photos, "JPEG", 75), cache_dir=tmp_path)
    assert (first == second).mean() >= 0.95
    [digits] = keys_of(cmc_eval.load_dataset(real_data / "mnist")["test"], cache_dir=tmp_path)
    assert count_joined(digits) <= 10
