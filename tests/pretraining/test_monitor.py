import random

import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier

from cmc_eval import FrozenEncoder, InputError, ProbeMonitor
from cmc_eval.data.draws import split_for_validation
from tests.data.builders import write
from tests.engine.test_tags_and_numbers import plain_rankme
from tests.tiny import TinyNet, tinted_data


def test_its_scores_are_plain_ones_on_train_alone_and_the_module_stays_as_it_was():
    data, module = tinted_data(150, 9, 15), TinyNet().train()
    data["test"] = data["test"].map(
        lambda row: {"image": {"bytes": b"\xff\xd8 a JPEG that is never decoded", "path": None}}
    )
    monitor, before = (
        ProbeMonitor(data, layers=["early", "last"], image_size=16),
        (random.getstate(), torch.get_rng_state()),
    )
    scores = monitor(module)
    assert module.training and random.getstate() == before[0] and torch.equal(torch.get_rng_state(), before[1])
    torch.testing.assert_close(module.state_dict(), TinyNet().state_dict(), rtol=0, atol=0)
    encoder, labels = FrozenEncoder.from_module(module, image_size=16), np.array(data["train"]["label"])
    features = encoder(encoder.preprocess(data["train"]["image"][:]))["output"].numpy()
    kept, held = split_for_validation(labels, None, 0)
    peer = KNeighborsClassifier(20, metric="cosine", weights=lambda distance: np.exp(-distance / 0.07))
    assert scores["output/top1_accuracy"] == pytest.approx(
        peer.fit(features[kept], labels[kept]).score(features[held], labels[held]), abs=0.04
    )
    assert scores["output/rankme"] == pytest.approx(plain_rankme(features.astype(float)), rel=1e-3) and len(scores) == 6


def test_it_sees_a_collapse_with_no_labels(tmp_path):
    monitor, module = (
        ProbeMonitor(write(tmp_path / "unlabeled", [f"{at}.png" for at in range(20)]), image_size=16),
        TinyNet(),
    )
    assert monitor(module)["output/rankme"] > 1.5
    torch.nn.init.zeros_(module.early[0].weight)
    assert monitor(module) == pytest.approx({"output/rankme": 1, "output/spread": 0}, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scores": ["rank"]}, "Did you mean 'rankme'"),
        ({"layers": "lat"}, "Did you mean 'late'"),
        ({"encoder": print, "image_size": 8}, "beside encoder"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        ProbeMonitor(tinted_data(30, 3), **options).check(TinyNet())
