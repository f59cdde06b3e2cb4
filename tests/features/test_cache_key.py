"""Changes of code, which no weight, setting or version of ours shows."""

from io import BytesIO

import av
import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

from cmc_eval import FrozenEncoder
from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.encoders import readers
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.encoders.readers import FrameSampling, StackReader
from cmc_eval.features.extraction import Extractor, Readout
from cmc_eval.features.signatures import rounded_signature
from tests.tiny import save_tiny_vit


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return FrozenEncoder.from_pretrained(save_tiny_vit(tmp_path_factory.mktemp("vit")))


def keys(encoder, sampling=None):
    reader = StackReader(encoder.preprocessing, sampling)
    return Extractor(encoder, Readout(("block2",)), reader, Runtime.choose("cpu")).keys


def test_a_library_that_computes_otherwise_changes_the_key(encoder, monkeypatch):
    before, layer_norm = keys(encoder), functional.layer_norm
    assert keys(encoder) == before
    monkeypatch.setattr(functional, "layer_norm", lambda *given: layer_norm(*given[:4], 0.05))
    assert keys(encoder) != before


def test_a_reader_that_treats_one_kind_of_image_otherwise_changes_the_key(encoder, monkeypatch):
    before = keys(encoder)
    # The same for a JPEG. It drops transparency and clips 16 bits.
    monkeypatch.setattr(Preprocessing, "read", lambda self, cell: [Image.open(BytesIO(cell["bytes"])).convert("RGB")])
    assert keys(encoder) != before


def test_the_video_decoder_and_the_choice_of_frames_change_the_key_of_videos_alone(encoder, monkeypatch):
    sampling, frames = FrameSampling(frames=2), readers.evenly_spaced_frames
    of_images, of_videos = keys(encoder), keys(encoder, sampling)
    with monkeypatch.context() as patch:
        patch.setattr(av, "__version__", "0.0")
        assert keys(encoder) == of_images and keys(encoder, sampling) != of_videos
    monkeypatch.setattr(readers, "evenly_spaced_frames", lambda video, count: frames(video, 3)[:count])
    assert keys(encoder, sampling) != of_videos


@pytest.mark.parametrize(("change", "least", "most"), [(1e-6, 0, 0.03), (2e-3, 0.99, 1)])
def test_a_signature_follows_real_changes_and_not_rounding(change, least, most):
    pairs = torch.from_numpy(np.random.default_rng(0).standard_normal((300, 2, 384)))
    differs = [rounded_signature(values) != rounded_signature(values + change * noise) for values, noise in pairs]
    assert least <= np.mean(differs) <= most
