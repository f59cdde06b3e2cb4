"""The multiview InfoNCE loss. Embeddings are unit vectors of shape (batch, views, size)."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

Pairs = Sequence[tuple[int, int]]


def view_pairs(num_views: int, core: int | None = None) -> list[tuple[int, int]]:
    """Return every pair of views (the full graph), or only those that include the view `core`."""
    return [pair for pair in itertools.combinations(range(num_views), 2) if core is None or core in pair]


def gather_across_processes(local: Tensor) -> Tensor:
    """Return every process's rows, in rank order.

    Each process then computes the same loss but differentiates only its own rows. Their gradient is multiplied by the
    number of processes, so that DistributedDataParallel's mean is the gradient of one process on the whole batch.
    """
    if not (distributed.is_available() and distributed.is_initialized()):
        return local
    detached = local.detach().contiguous()
    parts = [torch.empty_like(detached) for _ in range(distributed.get_world_size())]
    distributed.all_gather(parts, detached)
    if local.requires_grad:
        parts[distributed.get_rank()] = detached + len(parts) * (local - detached)
    return torch.cat(parts)


def in_batch_loss(embeddings: Tensor, pairs: Pairs, temperature: float) -> Tensor:
    """Return the sum over both directions of each pair. An item's negatives are the other items of the batch."""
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
        self.negatives = min(negatives, items)
        self.momentum = momentum
        self.seed = seed
        noise = torch.randn(items, views, size, generator=torch.Generator().manual_seed(seed))
        self.register_buffer("memory", functional.normalize(noise, dim=-1))

    def draw(self, step: int) -> Tensor:
        """Return the items that are one step's negatives. The batch shares them, so its scores are one product."""
        items = np.random.default_rng([self.seed, step]).choice(len(self.memory), self.negatives, replace=False)
        return torch.from_numpy(items).to(self.memory.device, non_blocking=True)

    def loss(self, embeddings: Tensor, items: Tensor, pairs: Pairs, temperature: float, step: int) -> Tensor:
        """Return the sum over both directions of each pair, for the `embeddings` of these `items`."""
        negative_items = self.draw(step)
        positives = self.memory[items]
        negatives = self.memory[negative_items]
        is_itself = items[:, None] == negative_items
        losses = []
        for first, second in pairs:
            for anchor, other in ((first, second), (second, first)):
                positive_scores = (embeddings[:, anchor] * positives[:, other]).sum(dim=1, keepdim=True)
                negative_scores = (embeddings[:, anchor] @ negatives[:, other].T).masked_fill(is_itself, -torch.inf)
                logits = torch.cat([positive_scores, negative_scores], dim=1) / temperature
                losses.append(functional.cross_entropy(logits, torch.zeros_like(items)))
        return torch.stack(losses).sum()

    @torch.no_grad()
    def update(self, embeddings: Tensor, items: Tensor) -> None:
        blend = self.momentum * self.memory[items] + (1 - self.momentum) * embeddings
        self.memory[items] = functional.normalize(blend, dim=-1)
