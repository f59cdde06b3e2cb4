import numpy as np
import pytest
import torch
from PIL import Image

from cmc_eval.cmc.views.flow import stacked_flow
from cmc_eval.cmc.views.view_set import ViewSet
from cmc_eval.features.surface_normals import NYU_INTRINSICS, surface_normals
from tests.views.scenes import plane, sliding_frames


def normals_of(depth):
    camera = np.multiply(NYU_INTRINSICS, depth.shape[::-1] * 2)
    return surface_normals(torch.tensor(depth)[None, None], camera.tolist())[0]


@pytest.mark.parametrize("size", [(480, 640), (60, 100)])
@pytest.mark.parametrize("normal", [(0, 0, -1), (0.6, 0, -0.8), (-0.36, 0.48, -0.8)])
def test_a_plane_has_its_normal_up_to_the_borders_and_beside_holes(normal, size):
    depth = plane(normal, *size)
    depth[..., 20:30, 20:30] = 0
    expected = np.reshape(normal, (3, 1, 1)) * (depth > 0)
    assert np.abs(normals_of(depth).numpy() - expected).max() < 1e-3


def test_real_normals_have_unit_length_and_face_the_camera(real_data):
    metres = np.array(Image.open(real_data / "nyu_meta/metric_depth/0.png"), dtype=np.float32) / 10_000
    normals = normals_of(metres)
    assert torch.allclose(normals.norm(dim=0), torch.ones(()), atol=1e-4)
    assert (normals[2, 200:300, 280:380] < 0).float().mean() > 0.99


@pytest.mark.parametrize("method", ["dis", "tvl1"])
def test_flow_is_the_shift(method):
    flow = stacked_flow(sliding_frames(3, dx=3, dy=-1), method)
    assert flow.shape == (4, 64, 80)
    assert np.abs(flow[:, 10:-10, 10:-10] - np.array([3, -1, 3, -1])[:, None, None]).mean() < 0.1


def test_views_come_in_their_own_order_and_holes_are_zero():
    views = ViewSet(("flow", "labels", "depth"), flow_frames=1, mask_classes=3)
    stack = torch.tensor([[3 * np.e, 0], [2, -1], [10, 50], [-5, 0]], dtype=torch.float32).view(1, 4, 1, 2)
    expected = [[0.5, 1], [-0.25, 0], [0, 0], [0, 0], [1, 0], [1, 0]]
    assert views.channels == [2, 3, 1]
    assert np.allclose(views.to_pixel_values(stack)[0, :, 0], expected)


def test_plain_images_cannot_stand_in_for_other_sources():
    with pytest.raises(ValueError, match=r"made from rgb and depth.*\(N, 4, H, W\)"):
        ViewSet(("L", "depth")).to_pixel_values(torch.zeros(1, 3, 8, 8))
