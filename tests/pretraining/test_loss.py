import math

import pytest
import torch
from torch.nn import functional as F

from cmc_eval.cmc.pretraining.loss import MemoryBank, in_batch_loss, view_pairs


def unit_vectors(*shape):
    return F.normalize(torch.randn(*shape, generator=torch.Generator().manual_seed(1)), dim=-1)


def info_nce(anchor, positive, negatives):
    scores = [math.exp(anchor @ other / 0.2) for other in (positive, *negatives)]
    return -math.log(scores[0] / sum(scores))


def test_core_view_and_full_graph_pairs():
    assert view_pairs(4, core=1) == [(0, 1), (1, 2), (1, 3)]
    assert view_pairs(3) == [(0, 1), (0, 2), (1, 2)]


def test_in_batch_loss_matches_a_plain_loop():
    z = unit_vectors(5, 3, 8)
    expected = sum(
        info_nce(z[item, a], z[item, b], [z[other, b] for other in range(5) if other != item]) / 5
        for a, b in [(0, 1), (1, 0), (0, 2), (2, 0)]
        for item in range(5)
    )
    assert in_batch_loss(z, view_pairs(3, core=0), 0.2).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("negatives", [4, 100])
def test_bank_loss_matches_a_plain_loop_and_no_item_is_its_own_negative(negatives):
    bank, z, items = MemoryBank(9, 2, 8, negatives=negatives), unit_vectors(3, 2, 8), [7, 0, 4]
    drawn = bank.draw(step=3).tolist()
    assert len(set(drawn)) == min(negatives, 9)
    assert drawn != bank.draw(step=4).tolist()
    expected = sum(
        info_nce(z[row, a], bank.memory[item, b], [bank.memory[other, b] for other in drawn if other != item]) / 3
        for a, b in [(0, 1), (1, 0)]
        for row, item in enumerate(items)
    )
    assert bank.loss(z, torch.tensor(items), [(0, 1)], 0.2, step=3).item() == pytest.approx(expected, rel=1e-5)


def test_the_bank_moves_only_the_batch_half_way():
    bank, z = MemoryBank(4, 2, 8, negatives=4), unit_vectors(1, 2, 8)
    expected = bank.memory.clone()
    expected[2] = F.normalize(expected[2] + z[0], dim=-1)
    bank.update(z, torch.tensor([2]))
    assert torch.allclose(bank.memory, expected)
