import pytest
import torch
from torch.nn import functional as F

from cmc_eval import CMCConfig, CMCModel, FrozenEncoder, InputError

IMAGES = torch.randint(256, (2, 3, 224, 224), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def saved(folder, **options):
    model = CMCModel(CMCConfig(width=1 / 16, **options)).eval()
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize(
    ("arch", "pool", "sides"),
    [("alexnet", F.adaptive_max_pool2d, [10, 6, 5, 5, 6]), ("resnet50", F.adaptive_avg_pool2d, [8, 6, 4, 3, 7, 1])],
)
def test_the_authors_networks_are_pooled_to_the_authors_sizes(tmp_path, arch, pool, sides):
    model = saved(tmp_path, arch=arch)
    encoder = FrozenEncoder.from_pretrained(tmp_path)
    assert (encoder.preprocessing.resize, encoder.preprocessing.crop) == (256, (224, 224))
    maps = model(model.to_pixel_values(IMAGES), output_hidden_states=True).hidden_states
    for depth, (features, side) in enumerate(zip(encoder(IMAGES, "all").values(), sides, strict=True)):
        assert torch.allclose(features, pool(maps[min(depth, 4)], side).flatten(1), atol=1e-5)


def test_some_views_give_their_part_of_the_joined_features_and_survive_saving(tmp_path):
    saved(tmp_path, arch="small_alexnet")
    images = IMAGES[..., :64, :64]
    joined = FrozenEncoder.from_pretrained(tmp_path, views=["ab", "L"])(images)["conv5"]
    assert joined.shape == (2, 12 * 7 * 7)
    for view, part in zip(["L", "ab"], joined.chunk(2, dim=1), strict=True):
        FrozenEncoder.from_pretrained(tmp_path, views=[view]).save_pretrained(tmp_path / view)
        assert torch.equal(FrozenEncoder.from_pretrained(tmp_path / view)(images)["conv5"], part)


@pytest.mark.parametrize("views", [["Y"], ["RGB"], ["L", "depth"]])
def test_views_belong_to_the_weights(tmp_path, views):
    saved(tmp_path, arch="small_alexnet")
    with pytest.raises(InputError, match=f"trained on the views L, ab, not on {views[-1]}.*cmc-eval pretrain"):
        FrozenEncoder.from_pretrained(tmp_path, views=views)


def test_an_image_cannot_stand_in_for_normals(tmp_path):
    saved(tmp_path, arch="unet", views="L,normals")
    with pytest.raises(InputError, match="need more than an RGB image"):
        FrozenEncoder.from_pretrained(tmp_path, views=["normals"])(IMAGES)
