"""One seed gives one result, however many processes read the data."""

import numpy as np
import pytest
import torch
from transformers import TrainingArguments

from cmc_eval import LinearProbe, LinearProbeTrainer, probe
from tests import mask_scenes
from tests.tiny import tinted_data, tinted_split, tiny_encoder

pytestmark = pytest.mark.usefixtures("undrawn_charts")


@pytest.mark.parametrize(("protocol", "counts"), [("cmc", (0, 1, 2)), ("attentive", (0, 2))])
def test_heads_for_classes(protocol, counts):
    options = {"protocol": protocol, "epochs": 2, "train_batch_size": 8, "learning_rates": [0.1]}
    first, *others = (probe(tiny_encoder(), tinted_data(30, 9, 15), workers=count, **options) for count in counts)
    for other in others:
        np.testing.assert_equal(other.outcomes, first.outcomes)


def test_heads_for_masks():
    first, second = (
        probe(mask_scenes.tiny_encoder(), mask_scenes.scene_data(), workers=count, **mask_scenes.QUICK | {"epochs": 2})
        for count in (0, 2)
    )
    torch.testing.assert_close(first.probe.heads.state_dict(), second.probe.heads.state_dict(), rtol=0, atol=0)


def test_crops_are_new_in_each_epoch_also_with_workers_that_persist(tmp_path):
    def crops(**settings):
        model = LinearProbe.from_encoder(tiny_encoder(), 3)
        seen = []
        model.register_forward_pre_hook(lambda _, __, batch: seen.extend(batch["stacks"]), with_kwargs=True)
        args = TrainingArguments(tmp_path, num_train_epochs=2, use_cpu=True, save_strategy="no", **settings)
        LinearProbeTrainer(model, args, train_dataset=tinted_split(6, 0), augment=True).train()
        return [crop.numpy().tobytes() for crop in seen]

    alone = crops()
    assert len(set(alone)) == 12
    assert crops(dataloader_num_workers=1, dataloader_persistent_workers=True) == alone
    assert not set(crops(seed=1)) & set(alone)
