import numpy as np
import pytest
import torch
from PIL import Image
from skimage import color

from cmc_eval.cmc.views.view_set import ViewSet

SPACES = [
    (ViewSet(("L", "ab")), color.rgb2lab, (50, 6.025, -6.6895), (50, 92.208, 101.1675)),
    (ViewSet(("Y", "CbCr")), color.rgb2ycbcr, (116.151, 121.080, 132.342), (109.5, 111.855, 111.964)),
    (ViewSet(("Y", "DbDr"), "YDbDr"), color.rgb2ydbdr, (0.457, -0.082, -0.052), (0.5, 1.331, 1.333)),
    (ViewSet(("RGB",)), lambda rgb: rgb / 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
]


def largest_error(rgb, views, convert, mean, scale):
    ours = views.to_pixel_values(torch.tensor(rgb).permute(2, 0, 1)[None])[0].permute(1, 2, 0).numpy()
    return np.abs(ours - (convert(rgb) - mean) / scale).max()


@pytest.mark.parametrize("space", SPACES)
def test_the_colour_cube_matches_scikit_image_even_under_autocast(space):
    levels = np.array([*range(30), *range(30, 256, 5)], dtype=np.uint8)  # dense where the curves change form
    cube = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(len(levels), -1, 3)
    with torch.autocast("cpu", torch.bfloat16):
        assert largest_error(cube, *space) < 1e-5


@pytest.mark.parametrize("space", SPACES)
def test_a_photograph_matches_scikit_image(space, real_data):
    photograph = np.array(Image.open(min((real_data / "nyu_folder/train/images").iterdir())))
    assert largest_error(photograph, *space) < 1e-5
