import io

import numpy as np
import pytest
from PIL import Image

from cmc_eval import InputError, load_dataset
from cmc_eval.data.content import undecoded
from cmc_eval.data.facts import describe
from cmc_eval.files.images import read_image
from cmc_eval.files.maps import read_depth, read_mask
from tests.data.builders import encoded, noise, notes_of, write

PHOTO = noise()
MASK = PHOTO[..., 0]  # so that a mask is aligned exactly when it equals its image's red channel


def frames(image, mask, splits=("train", "test")):
    files = {}
    for seed, (split, name) in enumerate((split, name) for split in splits for name in "ab"):
        files[image.format(split=split, name=name)] = encoded(noise(seed))
        files[mask.format(split=split, name=name)] = encoded(noise(seed)[..., 0])
    return files


def assert_aligned(data):
    for split in data.values():
        for row in [*split, *undecoded(split)]:
            np.testing.assert_array_equal(read_mask(row["mask"]), np.asarray(read_image(row["image"]))[..., 0])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{split}/images/{name}.png", "{split}/masks/{name}.png"),
        ("images/{split}ing/{name}.png", "annotations/{split}ing/{name}.png"),
        ("wrap/{split}/Images/{name}.PNG", "wrap/{split}/Labels/{name}_mask.png"),
        ("{split}/images/{name}/0.png", "{split}/masks/{name}/0.png"),
    ],
)
def test_layouts(tmp_path, image, mask):
    data = load_dataset(write(tmp_path, frames(image, mask)))
    assert data.num_rows == {"train": 2, "test": 2}
    assert_aligned(data)
    assert (describe(data).columns[:2], notes_of(describe(data))) == (("image", "mask"), ())


def test_no_split_class_names_and_depth(tmp_path):
    depth = io.BytesIO()
    np.save(depth, MASK / 8)
    extras = {"classes.txt": "\ufeffsky\r\nroad\r\n", "depth/a.npy": depth.getvalue(), "depth/b.npy": depth.getvalue()}
    write(tmp_path, frames("images/{name}.png", "masks/{name}.png", [""]) | extras)
    data = load_dataset(tmp_path, depth_scale=0.5)
    assert data.num_rows == {"train": 1, "test": 1}
    np.testing.assert_array_equal(read_depth(data["train"][0]["depth"]), MASK / 8)
    facts = describe(data)
    assert (facts.class_names, facts.depth_scale) == (("sky", "road"), 0.5)
    assert "seeded" in notes_of(facts)[0]


def test_the_shared_frames_keep_their_masks_as_on_disk(real_data):
    data = load_dataset(real_data / "nyu_folder")
    assert (data.num_rows, describe(data).depth_scale) == ({"train": 108, "test": 54}, None)
    np.testing.assert_array_equal(data["train"][0]["mask"], Image.open(real_data / "nyu_folder/train/masks/0014.png"))


@pytest.mark.parametrize(
    ("orientation", "mask"),
    [
        pytest.param(6, encoded(MASK), id="drawn as stored"),
        pytest.param(8, encoded(MASK), id="drawn as stored, other way"),
        pytest.param(6, encoded(np.rot90(MASK, -1).copy()), id="drawn as shown"),
        pytest.param(3, encoded(MASK, orientation=3), id="tagged too"),
    ],
)
def test_masks_stay_aligned_with_turned_photos(tmp_path, orientation, mask):
    photo = encoded(PHOTO, orientation=orientation)
    assert_aligned(load_dataset(write(tmp_path, {"train/images/a.png": photo, "train/masks/a.png": mask})))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train/masks/a.png": None}, r"images/a\.png: no mask"),
        ({"train/images/a.png": None}, r"masks/a\.png: no image"),
        ({"train/masks/a.png": encoded(MASK[:4])}, r"masks/a\.png is 12 x 4 pixels, but its image.*12 x 8"),
        ({"train/images/a.jpg": encoded(PHOTO)}, "the same name"),
        ({"test/masks/a.png": None, "test/masks/b.png": None}, "test split .* no folder of masks"),
        ({"train/labels/a.png": encoded(MASK)}, "could hold the masks"),
        ({"train/images/a.png": encoded(PHOTO, orientation=3)}, "before or after that turn"),
    ],
    ids=range(7),
)
def test_faults_are_named(tmp_path, changes, message):
    files = frames("{split}/images/{name}.png", "{split}/masks/{name}.png") | changes
    with pytest.raises(InputError, match=message):
        load_dataset(write(tmp_path, {name: content for name, content in files.items() if content}))
