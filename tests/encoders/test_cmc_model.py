import pytest
import torch
from transformers import AutoModel

from cmc_eval import CMCConfig, CMCModel, InputError
from cmc_eval.cmc.encoder.networks import ARCHITECTURES


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_runs_at_its_smallest_size_and_reloads_through_auto(arch, tmp_path):
    config = CMCConfig(views="L,ab", arch=arch, width=1 / 16, num_seen_items=2)
    model = CMCModel(config).eval()
    model.seen_items += torch.arange(224, 256, dtype=torch.uint8).view(2, 16)
    side = ARCHITECTURES[arch].smallest_image
    pixels = model.to_pixel_values(torch.randint(256, (2, 3, side, side)))
    output = model(pixels, output_hidden_states=True)
    assert len(output.hidden_states) == 5
    assert output.embeddings.shape == (2, 2, 128)
    assert torch.allclose(output.embeddings.norm(dim=-1), torch.ones(2, 2))

    model.save_pretrained(tmp_path)
    reloaded = AutoModel.from_pretrained(tmp_path)
    assert torch.allclose(reloaded(pixels).embeddings, output.embeddings, atol=1e-5)
    assert reloaded.seen_items.numpy().tobytes() == bytes(range(224, 256))
    with pytest.raises(InputError, match=f"at least {side} pixels"):
        model(pixels[..., 1:])


@pytest.mark.parametrize(
    ("arch", "side", "shapes"),
    [
        ("alexnet", 224, [(96, 27), (256, 13), (384, 13), (384, 13), (256, 6)]),
        ("small_alexnet", 64, [(96, 31), (192, 15), (384, 15), (384, 15), (192, 7)]),
        ("resnet50", 224, [(128, 56), (512, 56), (1024, 28), (2048, 14), (4096, 7)]),
        ("unet", 128, [(128, 128), (256, 64), (512, 32), (1024, 16), (2048, 8)]),
    ],
)
def test_the_joined_maps_have_the_published_shapes(arch, side, shapes):
    with torch.device("meta"):
        output = CMCModel(CMCConfig(arch=arch))(torch.empty(2, 3, side, side), output_hidden_states=True)
    assert [tuple(maps.shape[1:3]) for maps in output.hidden_states] == shapes


def test_y_alone_keeps_the_colour_space_it_was_trained_in():
    model = CMCModel(CMCConfig(views="Y,DbDr", arch="unet", width=1 / 16))
    images = torch.randint(256, (1, 3, 4, 4))
    assert torch.equal(model.to_pixel_values(images, ["Y"]), model.to_pixel_values(images)[:, :1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"views": "L,abb"}, "Did you mean 'ab'"),
        ({"views": "L,L"}, "named twice"),
        ({"views": []}, "No view"),
        ({"views": "Y,CbCr,DbDr"}, "one of the two"),
        ({"views": "L,labels"}, "mask_classes"),
        ({"arch": "resnet5"}, "Did you mean 'resnet50'"),
        ({"width": float("nan")}, "width must be above 0"),
        ({"image_size": 32}, "at least 63"),
        ({"flow_method": "raft"}, "dis, tvl1"),
        ({"intrinsics": (518.9, 519.5, 325.6, 253.7)}, "fractions"),
    ],
)
def test_a_bad_configuration_is_refused_when_built(options, message):
    with pytest.raises(InputError, match=message):
        CMCConfig(**options)
