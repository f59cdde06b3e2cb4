"""The settings of a trained network that its checkpoint shows."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cmc_eval.encoders.backbone import Backbone
from cmc_eval.encoders.checkpoints.matching import Checkpoint, Match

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


def doubts_about(match: Match, backbone: Backbone, settings: Mapping[str, Any]) -> Iterator[str]:
    """Where no shape can tell whether a setting is the one that was trained with."""
    if _may_be_moco_v3s(match, backbone) and "num_heads" not in settings:
        yield "The keys are MoCo v3's, whose ViT-S has 12 heads, and 6 are used. If so, give --model-args num_heads=12."
    is_clip = backbone.library == "open_clip" or _is_timms_clip(backbone)
    is_quick = any("QuickGELU" in type(part).__name__ for part in backbone.network.modules())
    if is_clip and not is_quick and not settings.keys() & {"act_layer", "quick_gelu"}:
        fix = "quick_gelu=true" if backbone.library == "open_clip" else "act_layer=quick_gelu"
        yield f"GELU is used. If the weights come from OpenAI's CLIP, MetaCLIP or DFN, give --model-args {fix}."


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
    if _may_be_moco_v3s(match, backbone) and checkpoint.content.get("arch") in ("vit_small", "vit_conv_small"):
        yield Evidence({"num_heads": 12}, "it is a ViT-S of MoCo v3's code")
    if _is_timms_clip(backbone) and "openai" in checkpoint.path.name.lower():
        yield Evidence({"act_layer": "quick_gelu"}, "its name says that it is OpenAI's")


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


def _may_be_moco_v3s(match: Match, backbone: Backbone) -> bool:
    attention = getattr(next(iter(getattr(backbone.network, "blocks", ())), None), "attn", None)
    is_small = getattr(backbone.network, "embed_dim", None) == 384 and getattr(attention, "num_heads", None) == 6
    return is_small and "base_encoder" in match.flags


def _is_timms_clip(backbone: Backbone) -> bool:
    return bool(re.match("vit_.*_clip_", getattr(backbone.network, "pretrained_cfg", {}).get("architecture", "")))
