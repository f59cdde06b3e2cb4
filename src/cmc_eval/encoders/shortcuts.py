"""Leaves out the work that no feature of a run depends on. It changes a copy, which `rewritten` then checks."""

from collections.abc import Callable

import torch

from cmc_eval.encoders.backbone import Backbone

# The parts of a block that treat each token apart, and whose output no other token reads within that block. The names
# are those of transformers and timm.
_PER_TOKEN_PARTS = ("mlp", "q_proj", "o_proj", "out_proj", "proj")

Forward = Callable[..., torch.Tensor]


def skip_blocks_after(backbone: Backbone, layer: str) -> None:
    blocks = backbone.blocks()
    names = list(blocks)
    for name in names[names.index(layer) + 1 :]:
        blocks[name].forward = _unchanged  # type: ignore[method-assign]


def compute_class_token_alone(backbone: Backbone, layer: str) -> None:
    """Afterwards only the first token of that layer is right."""
    for path, module in backbone.blocks()[layer].named_modules():
        if path.rpartition(".")[2] in _PER_TOKEN_PARTS:
            module.forward = _for_first_token(module.forward)  # type: ignore[method-assign]


def _unchanged(inputs: torch.Tensor, *_args: object, **_kwargs: object) -> torch.Tensor:
    return inputs


def _for_first_token(forward: Forward) -> Forward:
    def first_token_in_every_place(tokens: torch.Tensor) -> torch.Tensor:
        return forward(tokens[:, :1]).repeat(1, tokens.shape[1], 1)

    return first_token_in_every_place
