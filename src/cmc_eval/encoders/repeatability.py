"""An image's features must depend on nothing else: not on chance, earlier calls or the rest of its batch."""

import torch

from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.errors import InputError


def require_repeatable(encoder: FrozenEncoder) -> None:
    """Encode one image twice, each time beside another, and raise if its features differ."""
    first_batch = encoder.example_input(2)
    image, neighbour = first_batch.chunk(2)
    second_batch = torch.cat([image, neighbour * 0.5 + 1])
    first_features = encoder(first_batch, "all", pooling="mean")
    second_features = encoder(second_batch, "all", pooling="mean")
    for layer in first_features:
        expected = first_features[layer][0]
        if (expected - second_features[layer][0]).norm() > 1e-3 * expected.norm():
            raise InputError(
                f"Layer {layer} of {encoder.origin['id']} gives the same image different features in eval mode. "
                "Turn off its random steps, and give its BatchNorm layers running statistics."
            )
