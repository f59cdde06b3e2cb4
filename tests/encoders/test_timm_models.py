import pytest
import timm
import torch
from PIL import Image

from cmc_eval import FrozenEncoder, InputError
from cmc_eval.encoders.pooling import grid_pooled

STAGES = ["stage1", "stage2", "stage3", "stage4"]


@pytest.mark.parametrize(
    ("name", "size", "layers"),
    [
        ("test_resnet", 64, ["stem", *STAGES]),
        ("test_convnext", 64, ["stem", *STAGES]),
        ("test_efficientnet", 64, ["stem", *STAGES, "final"]),
        ("densenet121", 64, ["stem", *STAGES]),
        ("swin_tiny_patch4_window7_224", 64, STAGES),
        ("test_vit", 48, [f"block{number}" for number in range(1, 7)]),
    ],
)
def test_the_last_layer_is_what_the_model_pools(tmp_path, name, size, layers):
    encoder = FrozenEncoder.from_pretrained(f"random:timm/{name}", image_size=size)
    images, model = encoder.example_input(2), encoder.backbone.network
    features = encoder(images, "all")
    assert list(features) == layers
    torch.testing.assert_close(features[layers[-1]], model(images))  # it has no classifier
    torch.testing.assert_close(encoder(images, layers[1])[layers[1]], features[layers[1]])
    encoder.save_pretrained(tmp_path)
    reloaded = FrozenEncoder.from_pretrained(tmp_path)
    assert reloaded.preprocessing == encoder.preprocessing
    torch.testing.assert_close(reloaded(images, "all"), features)


@pytest.mark.parametrize("name", ["test_vit3", "test_vit4"], ids=["attention pooling", "registers"])
def test_transformers_without_a_class_token(name):
    encoder = FrozenEncoder.from_pretrained(f"random:{name}", image_size=48)
    images, model = encoder.example_input(2), encoder.backbone.network
    tokens = model.forward_features(images)
    [features], [grid] = encoder(images).values(), encoder.feature_maps(images).values()
    torch.testing.assert_close(features, model(images))
    torch.testing.assert_close(grid[:, :, 1, 0], tokens[:, model.num_prefix_tokens + 3])


def test_random_weights_follow_the_seed_alone():
    def fingerprint(seed):
        return FrozenEncoder.from_pretrained("random:test_resnet", image_size=32, seed=seed).weights_fingerprint()

    first = fingerprint(1)
    torch.rand(5)
    state = torch.get_rng_state()
    assert fingerprint(1) == first != fingerprint(2)
    assert torch.equal(torch.get_rng_state(), state)


def test_pretrained_resnet_agrees_with_timm_on_a_photograph(real_data):
    picture = Image.open(min((real_data / "flickr8k" / "images").iterdir()))
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    encoder = FrozenEncoder.from_pretrained("timm/resnet18.a1_in1k")
    ours, theirs = encoder(encoder.preprocess(picture))["stage4"], model(transform(picture)[None])
    assert torch.cosine_similarity(ours, theirs) > 0.9999
    assert len(encoder.origin["revision"]) == 40


@pytest.mark.parametrize(
    ("shape", "values"), [((64, 56, 56), 9216), ((256, 56, 56), 9216), ((512, 3, 3), 4608), ((20000, 7, 7), 20000)]
)
def test_grid_pooling_is_near_9000_values_and_never_enlarges(shape, values):
    assert grid_pooled(torch.zeros(1, *shape)).shape == (1, values)


def test_bad_requests_name_their_fix(tmp_path):
    encoder = FrozenEncoder.from_pretrained("random:test_resnet", image_size=32)
    with pytest.raises(InputError, match="Did you mean 'stage4'"):
        encoder.resolve_layers("stage_4")
    with pytest.raises(InputError, match="--image-size"):
        FrozenEncoder.from_module(torch.nn.Conv2d(3, 2, 5), image_size=4)
    with pytest.raises(InputError, match="does not exist"):
        FrozenEncoder.from_pretrained(tmp_path / "missing")
    with pytest.raises(InputError, match="cmc-eval pretrain --views L,ab"):
        FrozenEncoder.from_pretrained("random:test_resnet", views=["L", "ab"])
