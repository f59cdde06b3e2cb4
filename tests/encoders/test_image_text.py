import numpy as np
import pytest
import torch
import transformers

from cmc_eval import InputError
from cmc_eval.encoders.image_text import ImageTextEncoder
from tests.image_text_models import MAX_LENGTH, distinct_captions, noise_pictures, own_embeddings, save_model


@pytest.fixture(scope="module", params=["clip", "siglip"])
def folder(request, tmp_path_factory):
    return save_model(tmp_path_factory.mktemp(request.param), request.param)


def test_embeddings_are_the_models_own_whatever_the_batch(folder):
    images, texts = noise_pictures(18), [*distinct_captions(18), "red " * 30]
    encoder = ImageTextEncoder.from_pretrained(folder)
    own_images, own_texts = own_embeddings(folder, images, texts)
    np.testing.assert_allclose(encoder.embed_images(images), own_images, atol=1e-5)
    np.testing.assert_allclose(encoder.embed_texts(texts), own_texts, atol=1e-5)
    np.testing.assert_allclose(encoder.embed_texts(texts[:1]), own_texts[:1], atol=1e-5)


def test_siglip_alone_is_given_lower_case(folder):
    (upper, lower), _ = ImageTextEncoder.from_pretrained(folder).tokenize(["A RED wall", "a red wall"])
    assert (upper == lower) == folder.name.startswith("siglip")


def test_texts_that_are_cut_are_counted_and_keep_their_last_token(folder):
    tokens, cut = ImageTextEncoder.from_pretrained(folder).tokenize(["red " * 10, "red " * 11, "red " * 50])
    assert cut == 2
    assert [(len(ids), ids[-1]) for ids in tokens] == [(MAX_LENGTH, 3)] * 3


def test_a_checkpoint_fills_both_towers_and_a_saved_encoder_reloads(folder, tmp_path):
    other = ImageTextEncoder.from_pretrained(f"random:{folder}", seed=5)
    expected = other.embed_texts(["a red wall"])
    assert not np.allclose(expected, ImageTextEncoder.from_pretrained(folder).embed_texts(["a red wall"]))
    torch.save({"model": other.backbone.network.state_dict()}, tmp_path / "last.pt")
    other.save_pretrained(tmp_path / "saved")
    for source, options in ((folder, {"weights": tmp_path / "last.pt"}), (tmp_path / "saved", {})):
        loaded = ImageTextEncoder.from_pretrained(source, **options)
        assert loaded.weights_fingerprint() == other.weights_fingerprint()
        np.testing.assert_allclose(loaded.embed_texts(["a red wall"]), expected, atol=1e-6)


def test_a_model_with_no_text_tower_is_named(folder, tmp_path):
    transformers.AutoModel.from_pretrained(folder).vision_model.save_pretrained(tmp_path)
    transformers.AutoImageProcessor.from_pretrained(folder).save_pretrained(tmp_path)
    for name in (str(tmp_path), "random:timm/test_resnet.r160_in1k"):
        with pytest.raises(InputError, match=f"{name.removeprefix('random:')} has no text tower"):
            ImageTextEncoder.from_pretrained(name)


def test_a_missing_tokenizer_is_refused(folder, tmp_path):
    for name in ("config.json", "model.safetensors", "preprocessor_config.json"):
        (tmp_path / name).write_bytes((folder / name).read_bytes())
    with pytest.raises(InputError, match=r"tokenizer\.save_pretrained"):
        ImageTextEncoder.from_pretrained(tmp_path)


@pytest.mark.parametrize("texts", ["one string", [], [None]])
def test_texts_must_be_a_list_of_strings(folder, texts):
    with pytest.raises(InputError, match="expected a list"):
        ImageTextEncoder.from_pretrained(folder).embed_texts(texts)
