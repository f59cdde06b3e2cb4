"""From the names that training leaves in a checkpoint to the encoder's own, and which tensors no encoder needs."""

import re
from collections.abc import Container, Iterable, Sequence
from fnmatch import fnmatchcase

# What DataParallel, torch.compile, FSDP, activation checkpointing and PEFT put around a module.
_WRAPPERS = re.compile(r"(?<=\.)((module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module|base_layer)\.)+")
_RESPELLINGS = (
    (r"^blocks\.\d+\.(?=\d+\.)", "blocks."),  # DINOv2 trains in chunks; the second number counts through all of them
    (r"\.gamma_([12])$", r".ls\1.gamma"),
    (r"\.mlp\.w12\.", ".mlp.fc1."),
    (r"\.mlp\.w3\.", ".mlp.fc2."),
    (r"^register_tokens$", "reg_token"),
)
_ANY_HEAD = (
    "heads?|classif|classifier|projection|projector|predictor|prediction|decoder|prototypes|loss|criterion|queue"
)
_HEADS = re.compile(
    r"(?!input|patch|stem|pos_)"  # a projection on the way in is part of the encoder
    rf"((\w+_)?({_ANY_HEAD})(_\w+)?|(last_|aux_)?(fc|linear|logits)|cls|proj|neck|optimizer|pre_logits|aux\w*|AuxLogits"
    r"|text(_\w+)?|logit_(scale|bias))\d*(\.|$)"
)
# Used in training alone, or computed from the settings.
_NO_WEIGHTS = re.compile(
    r"(^|\.)(mask_token|num_batches_tracked|position_ids|relative_position_index|attn_mask|relative_coords_table"
    r"|attention_bias_idxs|total_ops|total_params|input_resolution|context_length|vocab_size|pooler\.dense\.\w+)$"
)


def name_in_encoder(key: str, known: Container[str], children: Sequence[str]) -> str:
    """Return the first respelling of a checkpoint's key that is `known`, or else the last one.

    `children` are the names of the network's modules, which a Sequential would have numbered.
    """
    name = key
    first, dot, rest = key.partition(".")
    if key not in known and first.isdecimal() and int(first) < len(children):
        name = children[int(first)] + dot + rest
    for pattern, replacement in ((_WRAPPERS, ""), *_RESPELLINGS):
        if name in known:
            break
        name = re.sub(pattern, replacement, name)
    return name


def may_go_unused(name: str) -> bool:
    """Return whether a tensor of this name, counted from the encoder, is a head's or no weight at all."""
    return bool(_HEADS.match(name) or _NO_WEIGHTS.search(name))


def is_ignored(globs: Iterable[str], name: str, key: str) -> bool:
    """Return whether `--ignore-weights` matches a tensor's name in the encoder or its key in the file."""
    return any(fnmatchcase(name, glob) or fnmatchcase(key, glob) for glob in globs)
