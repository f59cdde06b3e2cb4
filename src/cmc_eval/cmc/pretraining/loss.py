"""The multiview InfoNCE loss. Embeddings are unit vectors of shape (batch, views, size)."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

Pairs = Sequence[tuple[int, int]]


def view_pairs(num_views: int, core: int | None = None) -> list[tuple[int, int]]:
    """Every pair of views (the full graph), or only those that include the view `core`."""
    return [pair for pair in itertools.combinations(range(num_views), 2) if core is None or core in pair]


def gather_across_processes(local: Tensor) -> Tensor:
    """Every process's rows, in rank order.

    Each process then computes the same loss but differentiates only its own rows. Their gradient is multiplied by the
    number of processes, so that DistributedDataParallel's mean is the gradient of one process on the whole batch.
    """
    if not (distributed.is_available() and distributed.is_initialized()):
        return local
    own = local.detach().contiguous()
    parts = [torch.empty_like(own) for _ in range(distributed.get_world_size())]
    distributed.all_gather(parts, own)
    if local.requires_grad:
        parts[distributed.get_rank()] = own + len(parts) * (local - own)
    return torch.cat(parts)


def in_batch_loss(embeddings: Tensor, pairs: Pairs, temperature: float) -> Tensor:
    """Both directions of each pair, added. An item's negatives are the other items of the batch."""
    matches = torch.arange(len(embeddings), device=embeddings.device)
    losses = []
    for first, second in pairs:
        logits = embeddings[:, first] @ embeddings[:, second].T / temperature
        losses += [functional.cross_entropy(logits, matches), functional.cross_entropy(logits.T, matches)]
    return torch.stack(losses).sum()


class MemoryBank(nn.Module):
    """A running embedding of every item in every view, which supplies the positive and the negatives."""

    memory: Tensor

    def __init__(
        self, items: int, views: int, size: int, *, negatives: int, momentum: float = 0.5, seed: int = 0
    ) -> None:
        super().__init__()
        self.negatives, self.momentum, self.seed = min(negatives, items), momentum, seed
        noise = torch.randn(items, views, size, generator=torch.Generator().manual_seed(seed))
        self.register_buffer("memory", functional.normalize(noise, dim=-1))

    def draw(self, step: int) -> Tensor:
        """The negatives of one step. The batch shares them, which makes the scores one matrix product."""
        chosen = np.random.default_rng([self.seed, step]).choice(len(self.memory), self.negatives, replace=False)
        return torch.from_numpy(chosen).to(self.memory.device, non_blocking=True)

    def loss(self, embeddings: Tensor, items: Tensor, pairs: Pairs, temperature: float, step: int) -> Tensor:
        drawn = self.draw(step)
        positives, negatives = self.memory[items], self.memory[drawn]
        is_itself = items[:, None] == drawn
        losses = []
        for pair in pairs:
            for anchor, other in (pair, pair[::-1]):
                right = (embeddings[:, anchor] * positives[:, other]).sum(dim=1, keepdim=True)
                wrong = (embeddings[:, anchor] @ negatives[:, other].T).masked_fill(is_itself, -torch.inf)
                logits = torch.cat([right, wrong], dim=1) / temperature
                losses.append(functional.cross_entropy(logits, torch.zeros_like(items)))
        return torch.stack(losses).sum()

    @torch.no_grad()
    def update(self, embeddings: Tensor, items: Tensor) -> None:
        blend = self.momentum * self.memory[items] + (1 - self.momentum) * embeddings
        self.memory[items] = functional.normalize(blend, dim=-1)
