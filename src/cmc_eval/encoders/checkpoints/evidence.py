"""The settings of a trained network that its checkpoint shows."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cmc_eval.encoders.backbone import Backbone, TwoTowers
from cmc_eval.encoders.checkpoints.matching import Checkpoint, Match
from cmc_eval.errors import InputError

# By library: a tensor that the file has and the encoder lacks, then the reverse, and the settings that mend each.
_SURPLUS: dict[str, dict[str, dict[str, Any]]] = {
    "timm": {
        r"\.ls1\.gamma$": {"init_values": 1e-5},
        r"\.attn\.q_norm\.": {"qk_norm": True},
        r"\.attn\.qkv\.bias$": {"qkv_bias": True},
        r"^norm_pre\.": {"pre_norm": True},
        r"^fc_norm\.": {"global_pool": "avg"},
        r"^attn_pool\.latent$": {"global_pool": "map"},
    },
    "transformers": {r"^pooler\.layernorm\.": {"use_mean_pooling": True}},
}
_LACKING: dict[str, dict[str, dict[str, Any]]] = {
    "timm": {
        r"\.ls1\.gamma$": {"init_values": 0},
        r"\.attn\.qkv\.bias$": {"qkv_bias": False},
        r"^cls_token$": {"class_token": False, "global_pool": "avg"},
    },
    "transformers": {},
}


class Evidence(NamedTuple):
    settings: dict[str, Any]
    reason: str


def evidence_in(checkpoint: Checkpoint, match: Match, backbone: Backbone, ignore: Sequence[str]) -> Iterator[Evidence]:
    library, dropped = backbone.library, match.dropped(ignore)
    for rules, names, verb in ((_SURPLUS, dropped, "has"), (_LACKING, match.missing, "lacks")):
        for pattern, settings in rules.get(library, {}).items():
            if name := next((name for name in names if re.search(pattern, name)), None):
                yield Evidence(settings, f"it {verb} {name}")
    if library == "timm":
        yield from _of_a_timm_transformer(checkpoint, match, backbone)
    elif library == "open_clip" and "input_resolution" in match.names:
        yield Evidence({"quick_gelu": True}, "it has the keys of OpenAI's own files")
    yield from _of_the_positions(match, backbone)


def refuse_unshown_settings(
    checkpoint: Checkpoint, match: Match, backbone: Backbone, settings: Mapping[str, Any]
) -> None:
    """Where two settings are both in common use, fit the same shapes and give different features."""
    stated = {*settings, *getattr(backbone, "arguments", ())}  # a timm folder's config may state them too
    may_be_moco_v3 = _has_moco_v3s_keys(match) or _names_moco_v3s_vit_s(checkpoint)
    if may_be_moco_v3 and _is_timms_vit_s(backbone) and "num_heads" not in stated:
        raise InputError(
            f"{checkpoint.path} looks like MoCo v3's, and does not show its number of heads. Give --model-args "
            "num_heads=12 for MoCo v3's own ViT-S, or num_heads=6 for timm's."
        )
    is_quick = any("QuickGELU" in type(part).__name__ for part in backbone.network.modules())
    if is_quick or stated & {"act_layer", "quick_gelu"}:
        return
    if _is_timms_clip(backbone):
        quick, plain = "act_layer=quick_gelu", "act_layer=gelu"
    elif _runs_open_clips_transformer(backbone):
        quick, plain = "quick_gelu=true", "quick_gelu=false"
    else:
        return
    raise InputError(
        f"{checkpoint.path} does not show its activation. Give --model-args {quick} if its weights come from "
        f"OpenAI's CLIP, MetaCLIP or DFN, or {plain} if it was trained with GELU, as most of LAION's were."
    )


def _of_a_timm_transformer(checkpoint: Checkpoint, match: Match, backbone: Backbone) -> Iterator[Evidence]:
    weights, patches = match.weights, getattr(getattr(backbone.network, "patch_embed", None), "num_patches", None)
    if "fc_norm.weight" in match.missing and "norm.weight" in weights:
        pools = {"global_pool": "token"} if "cls_token" in weights else {"fc_norm": False}
        yield Evidence(pools, "it has norm in place of fc_norm")
    if "reg_token" in (*match.dropped(), *match.misshapen):
        is_dinov2 = match.names["reg_token"].endswith("register_tokens")
        yield Evidence(
            {"reg_tokens": weights["reg_token"].shape[1]} | ({"no_embed_class": True} if is_dinov2 else {}),
            "it has register tokens",
        )
    if (name := "patch_embed.proj.weight") in match.misshapen and weights[name].shape[:2] == match.layout[name].shape[
        :2
    ]:
        yield Evidence({"patch_size": weights[name].shape[-1]}, f"of the shape of {name}")
    if "pos_embed" in match.misshapen and weights["pos_embed"].shape[1] == patches:
        yield Evidence({"no_embed_class": True}, "only its patches have positions")
    if any(name.endswith("relative_position_bias_table") for name in match.misshapen):
        yield Evidence({"img_size": backbone.preprocessing.crop[0]}, "its windows are not those of the default size")
    if _is_timms_vit_s(backbone) and _has_moco_v3s_keys(match) and _names_moco_v3s_vit_s(checkpoint):
        yield Evidence({"num_heads": 12}, "it is a ViT-S of MoCo v3's code")


def _of_the_positions(match: Match, backbone: Backbone) -> Iterator[Evidence]:
    """The size that a square table of positions was trained at."""
    if (patch := backbone.patch_size) is None:
        return
    for name in match.misshapen:
        if re.search(r"(pos_embed|position(al)?_embeddings?(\.weight)?)$", name) and "text" not in name:
            theirs, ours = (math.prod(each[name].shape[:-1]) for each in (match.weights, match.layout))
            patches = theirs - (ours - math.isqrt(ours) ** 2)
            if patches > 0 and math.isqrt(patches) ** 2 == patches:
                setting = "img_size" if backbone.library == "timm" else "image_size"
                yield Evidence({setting: math.isqrt(patches) * patch}, f"{name} has {patches} positions")


def _is_timms_vit_s(backbone: Backbone) -> bool:
    attention = getattr(next(iter(getattr(backbone.network, "blocks", ())), None), "attn", None)
    return getattr(backbone.network, "embed_dim", None) == 384 and getattr(attention, "num_heads", None) == 6


def _has_moco_v3s_keys(match: Match) -> bool:
    return any(name in match.flags for name in ("base_encoder", "momentum_encoder"))


def _names_moco_v3s_vit_s(checkpoint: Checkpoint) -> bool:
    name = checkpoint.content.get("arch")
    return isinstance(name, str) and name in ("vit_small", "vit_conv_small")


def _runs_open_clips_transformer(backbone: Backbone) -> bool:
    """Its ResNets, and the towers that it takes from timm, have an activation of their own."""
    if backbone.library != "open_clip":
        return False
    return isinstance(backbone, TwoTowers) or hasattr(backbone.network.visual, "transformer")


def _is_timms_clip(backbone: Backbone) -> bool:
    return bool(re.match("vit_.*_clip_", getattr(backbone.network, "pretrained_cfg", {}).get("architecture", "")))
