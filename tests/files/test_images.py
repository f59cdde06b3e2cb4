import io
import sys

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from cmc_eval.errors import InputError
from cmc_eval.files.images import read_image
from cmc_eval.files.maps import encode_map, read_depth, read_mask
from cmc_eval.files.palette import class_colours
from cmc_eval.files.pixels import PHOTOS
from cmc_eval.files.stored_images import upright_size
from tests.data.builders import encoded, noise, write
from tests.data.file_server import serve

RGB = noise()
GREY = RGB[..., 0]
GREY_AS_RGB = np.stack([GREY] * 3, -1)
PALETTE = Image.fromarray(RGB).quantize(200)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        pytest.param(encoded(GREY), GREY_AS_RGB, id="grey"),
        pytest.param(encoded(PALETTE), PALETTE.convert("RGB"), id="palette"),
        pytest.param(encoded(Image.fromarray(RGB).convert("RGBA")), RGB, id="rgba"),
        pytest.param(encoded(Image.fromarray(GREY).convert("LA")), GREY_AS_RGB, id="grey and alpha"),
        pytest.param(encoded(Image.fromarray(RGB).convert("CMYK"), "TIFF"), RGB, id="cmyk"),
        pytest.param(encoded(GREY.astype(np.uint16) * 257), GREY_AS_RGB, id="16-bit png"),
        pytest.param(encoded(GREY.astype(np.uint16) * 257, "PPM"), GREY_AS_RGB, id="16-bit pgm"),
        pytest.param(encoded((GREY.astype(np.uint16) * 257).astype(">u2"), "TIFF"), GREY_AS_RGB, id="big-endian"),
        pytest.param(encoded(GREY.astype(np.float32) / 255, "TIFF"), GREY_AS_RGB, id="float"),
        pytest.param(encoded(GREY > 128), (GREY_AS_RGB > 128) * 255, id="1-bit"),
        pytest.param(encoded(RGB, "WEBP", lossless=True), RGB, id="webp"),
        pytest.param(encoded(RGB, "BMP"), RGB, id="bmp"),
        pytest.param(encoded(RGB[:1, :1]), RGB[:1, :1], id="one pixel"),
        pytest.param(encoded(noise(size=(5000, 1))), noise(size=(5000, 1)), id="very long"),
        pytest.param({"bytes": encoded(RGB), "path": "elsewhere.png"}, RGB, id="cell"),
        pytest.param(Image.fromarray(RGB), RGB, id="PIL"),
        pytest.param(RGB, RGB, id="array"),
        pytest.param(RGB.transpose(2, 0, 1) / 255, RGB, id="channels first, 0 to 1"),
        pytest.param(RGB.tolist(), RGB, id="lists"),
    ],
)
def test_every_form_gives_the_same_pixels(source, expected):
    image = read_image(source)
    assert image.mode == "RGB"
    np.testing.assert_array_equal(image, expected)


def test_a_cmyk_jpeg_is_not_inverted():
    image = read_image(encoded(Image.new("RGB", (8, 8), (200, 30, 30)).convert("CMYK"), "JPEG"))
    np.testing.assert_allclose(image.getpixel((4, 4)), (200, 30, 30), atol=4)


def test_a_black_drawing_on_transparency_stays_visible():
    drawing = np.array([[[0, 0, 0, 255], [0, 0, 0, 0]]], np.uint8)
    assert np.asarray(read_image(encoded(drawing))).tolist() == [[[0, 0, 0], [255, 255, 255]]]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(tmp_path, format, orientation):
    path = write(tmp_path, {"photo": encoded(RGB, format, orientation)}) / "photo"
    with path.open("rb") as stream:
        expected = ImageOps.exif_transpose(Image.open(stream))
    assert expected.size == ((8, 12) if orientation > 4 else (12, 8)) == upright_size(path)
    np.testing.assert_array_equal(read_image(path), expected)
    np.testing.assert_array_equal(read_image(read_image(path)), expected)


def test_a_mask_follows_its_own_orientation():
    np.testing.assert_array_equal(read_mask(encoded(GREY, orientation=6)), np.rot90(GREY, -1))


def test_masks_give_ids_not_colours():
    palette = Image.fromarray(np.array([[0, 1, 2]], np.uint8))
    palette.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    assert read_mask(encoded(palette)).tolist() == [[0, 1, 2]]
    assert read_mask(encoded(np.array([[0, 300, 894]], np.uint16))).tolist() == [[0, 300, 894]]
    assert read_mask(encoded(np.array([[True, False]]))).tolist() == [[1, 0]]
    np.testing.assert_array_equal(read_mask(encoded(GREY_AS_RGB)), GREY)


@pytest.mark.parametrize(
    ("source", "cause"),
    [(encoded(RGB), "colour image"), (encoded(GREY, "JPEG"), "is a JPEG"), (np.array([[0.1, 0.9]]), "non-integer")],
    ids=["colour", "jpeg", "fractions"],
)
def test_what_is_no_mask_is_refused(source, cause):
    with pytest.raises(InputError, match=cause):
        read_mask(source)


@pytest.mark.parametrize("values", [[[0, 255]], [[0, 65535]], [[-1, 70000]], [[0.25, 9.875]]])
def test_maps_are_stored_without_loss(values):
    assert read_depth(encode_map(np.array(values))).tolist() == values


def test_a_normalised_array_is_refused():
    with pytest.raises(InputError, match="not normalised"):
        PHOTOS.planes(RGB / 64 - 2, channels=3)


def test_a_pickled_array_is_not_loaded(tmp_path):
    np.save(tmp_path / "depth.npy", np.array([[{}]]), allow_pickle=True)
    with pytest.raises(InputError, match=r"depth\.npy"):
        read_depth(tmp_path / "depth.npy")


@pytest.mark.parametrize("content", [None, b"", b"<html>", encoded(noise(size=(64, 64)), "JPEG")[:-900]], ids=range(4))
def test_a_missing_or_damaged_file_is_named(tmp_path, content):
    write(tmp_path, {} if content is None else {"cat.jpg": content})
    with pytest.raises(InputError, match=r"cat\.jpg"):
        read_image({"bytes": None, "path": str(tmp_path / "cat.jpg")})


def test_a_cell_cannot_point_at_a_host():
    with serve({"a.png": encoded(RGB)}) as host:
        for address in (f"{host.url}/a.png", f"zip://a.png::{host.url}/a.zip"):
            with pytest.raises(InputError, match="an address, not a file"):
                read_image({"bytes": None, "path": address})
    assert host.requests == []


def test_a_png_with_a_large_colour_profile():
    np.testing.assert_array_equal(read_image(encoded(noise(), icc_profile=bytes(1_500_000))), noise())


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_heic_photo_is_turned_once(orientation, monkeypatch):
    picture, stored = Image.fromarray(np.kron(noise(size=(3, 2)), np.ones((32, 32, 1), np.uint8))), io.BytesIO()
    picture.getexif()[274] = orientation
    lossless = {"quality": -1, "chroma": 444}
    pillow_heif.encode("RGB", picture.size, picture.tobytes(), stored, exif=picture.getexif().tobytes(), **lossless)
    upright = ImageOps.exif_transpose(picture)
    np.testing.assert_allclose(np.asarray(read_image(stored.getvalue()), int), upright, atol=3)
    assert upright_size(stored.getvalue()) == upright.size
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match="pip install pillow-heif"):
        read_image(stored.getvalue())


def test_no_two_classes_share_a_colour():
    colours = class_colours(np.arange(2000))
    assert len(np.unique(colours, axis=0)) == 2000 and colours.any(axis=1).all()
    assert class_colours(777).tolist() == colours[777].tolist()
