import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from cmc_eval.views.depth import surface_normals
from cmc_eval.views.flow import stacked_flow
from cmc_eval.views.view_set import ViewSet


def plane(normal, height, width):
    """The depth of the plane `normal . point = -2`, seen by NYU's camera at this size."""
    v, u = np.mgrid[:height, :width]
    x, y = (u * 640 / width - 325.5824) / 518.8579, (v * 480 / height - 253.7362) / 519.4696
    return torch.tensor(-2 / (normal[0] * x + normal[1] * y + normal[2]), dtype=torch.float32)[None, None]


def sliding_frames(count, dx, dy):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(64, 80)), 2, mode="wrap")
    grey = (128 + 40 * texture / texture.std()).clip(0, 255).astype(np.uint8)
    return [np.roll(grey, (dy * step, dx * step), (0, 1))[..., None].repeat(3, 2) for step in range(count)]


@pytest.mark.parametrize("size", [(480, 640), (60, 100)])
@pytest.mark.parametrize("normal", [(0, 0, -1), (0.6, 0, -0.8), (-0.36, 0.48, -0.8)])
def test_a_plane_has_its_normal_up_to_the_borders_and_beside_holes(normal, size):
    depth = plane(normal, *size)
    depth[..., 20:30, 20:30] = 0
    expected = torch.tensor(normal).view(1, 3, 1, 1) * (depth > 0)
    assert (surface_normals(depth) - expected).abs().max() < 1e-3


def test_real_normals_have_unit_length_and_face_the_camera(real_data):
    metres = np.array(Image.open(real_data / "nyu_meta/metric_depth/0.png"), dtype=np.float32) / 10_000
    normals = surface_normals(torch.tensor(metres)[None, None])[0]
    assert torch.allclose(normals.norm(dim=0), torch.ones(()), atol=1e-4)
    assert (normals[2, 200:300, 280:380] < 0).float().mean() > 0.99


@pytest.mark.parametrize("method", ["dis", "tvl1"])
def test_flow_is_the_shift(method):
    flow = stacked_flow(sliding_frames(3, dx=3, dy=-1), method)
    assert flow.shape == (4, 64, 80)
    assert np.abs(flow[:, 10:-10, 10:-10] - np.array([3, -1, 3, -1])[:, None, None]).mean() < 0.1


def test_a_mirrored_stack_is_the_stack_of_the_mirrored_scene():
    def stack(depth, frames):
        centred = (0.8, 1.0, 39.5 / 80, 0.5)
        return torch.cat([depth[0], surface_normals(depth, centred)[0], torch.tensor(stacked_flow(frames))])

    depth, frames = plane((-0.36, 0.48, -0.8), 64, 80), sliding_frames(3, dx=3, dy=-1)
    mirrored = ViewSet(("depth", "normals", "flow"), flow_frames=2).mirrored(stack(depth, frames))
    expected = stack(depth.flip(-1), [frame[:, ::-1] for frame in frames])
    assert (mirrored - expected)[:, 10:-10, 10:-10].abs().mean(dim=(1, 2)).max() < 0.1


def test_resizing_rescales_flow_and_never_blends_labels_or_depth():
    stack = torch.ones(4, 8, 8)
    stack[:2, :, :3] = 7
    resized = ViewSet(("depth", "labels", "flow"), flow_frames=1, mask_classes=8).resized(stack, 4, 24)
    assert resized[:2].unique().tolist() == [1, 7]
    assert resized[2:].mean(dim=(1, 2)).tolist() == pytest.approx([3, 0.5])


def test_views_come_in_their_own_order_and_holes_are_zero():
    views = ViewSet(("flow", "labels", "depth"), flow_frames=1, mask_classes=3)
    stack = torch.tensor([[3 * np.e, 0], [2, -1], [10, 50], [-5, 0]], dtype=torch.float32).view(1, 4, 1, 2)
    expected = [[0.5, 1], [-0.25, 0], [0, 0], [0, 0], [1, 0], [1, 0]]
    assert views.channels == [2, 3, 1]
    assert np.allclose(views.to_pixel_values(stack)[0, :, 0], expected)


def test_plain_images_cannot_stand_in_for_other_sources():
    with pytest.raises(ValueError, match=r"made from rgb and depth.*\(N, 4, H, W\)"):
        ViewSet(("L", "depth")).to_pixel_values(torch.zeros(1, 3, 8, 8))
