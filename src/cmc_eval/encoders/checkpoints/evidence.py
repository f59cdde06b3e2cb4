"""The settings of a trained network that its checkpoint shows."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cmc_eval.encoders.backbone import Backbone, TwoTowers
from cmc_eval.encoders.checkpoints.matching import Checkpoint, WeightMatch
from cmc_eval.errors import InputError

SettingsByPattern = dict[str, dict[str, Any]]

# By library: a tensor that the file has and the encoder lacks, and the settings that give the encoder one.
_IF_FILE_HAS: dict[str, SettingsByPattern] = {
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
# By library: a tensor that the encoder has and the file lacks, and the settings that build the encoder without it.
_IF_FILE_LACKS: dict[str, SettingsByPattern] = {
    "timm": {
        r"\.ls1\.gamma$": {"init_values": 0},
        r"\.attn\.qkv\.bias$": {"qkv_bias": False},
        r"^cls_token$": {"class_token": False, "global_pool": "avg"},
    },
}
_POSITION_TABLE = re.compile(r"(pos_embed|position(al)?_embeddings?(\.weight)?)$")
_PATCH_PROJECTION = "patch_embed.proj.weight"
_CHANNEL_SETTINGS = {"timm": "in_chans", "transformers": "num_channels"}


class InferredSettings(NamedTuple):
    model_args: dict[str, Any]
    reason: str  # completes "..., as"


def infer_settings(
    checkpoint: Checkpoint, match: WeightMatch, backbone: Backbone, ignore: Sequence[str]
) -> Iterator[InferredSettings]:
    """Yield the settings that would make `backbone` more like the network in the checkpoint."""
    library = backbone.library
    yield from _from_tensor_names(_IF_FILE_HAS.get(library, {}), match.dropped(ignore), "has")
    yield from _from_tensor_names(_IF_FILE_LACKS.get(library, {}), match.missing, "lacks")
    if library == "timm":
        yield from _from_timm_transformer(checkpoint, match, backbone)
    elif library == "open_clip" and "input_resolution" in match.file_keys:
        yield InferredSettings({"quick_gelu": True}, "it has the keys of OpenAI's own files")
    yield from _from_position_tables(match, backbone)
    yield from _from_first_convolution(match, backbone)


def refuse_unshown_settings(
    checkpoint: Checkpoint, match: WeightMatch, backbone: Backbone, model_args: Mapping[str, Any]
) -> None:
    """Raise where two settings are both in common use, fit the same shapes and give different features."""
    stated = {*model_args, *getattr(backbone, "constructor_args", ())}  # a timm folder's config may state them too
    may_be_moco_v3 = _has_moco_v3_keys(match) or _names_moco_v3_vit_small(checkpoint)
    if may_be_moco_v3 and _is_timm_vit_small(backbone) and "num_heads" not in stated:
        raise InputError(
            f"{checkpoint.path} looks like MoCo v3's, and does not show its number of heads. Give --model-args "
            "num_heads=12 for MoCo v3's own ViT-S, or num_heads=6 for timm's."
        )

    has_quick_gelu = any("QuickGELU" in type(module).__name__ for module in backbone.network.modules())
    if has_quick_gelu or "act_layer" in stated or "quick_gelu" in stated:
        return
    if _is_timm_clip(backbone):
        raise _unshown_activation(checkpoint, for_quick_gelu="act_layer=quick_gelu", for_gelu="act_layer=gelu")
    if _runs_open_clip_transformer(backbone):
        raise _unshown_activation(checkpoint, for_quick_gelu="quick_gelu=true", for_gelu="quick_gelu=false")


def _unshown_activation(checkpoint: Checkpoint, *, for_quick_gelu: str, for_gelu: str) -> InputError:
    return InputError(
        f"{checkpoint.path} does not show its activation. Give --model-args {for_quick_gelu} if its weights come from "
        f"OpenAI's CLIP, MetaCLIP or DFN, or {for_gelu} if it was trained with GELU, as most of LAION's were."
    )


def _from_tensor_names(rules: SettingsByPattern, names: Sequence[str], verb: str) -> Iterator[InferredSettings]:
    for pattern, model_args in rules.items():
        matching_names = [name for name in names if re.search(pattern, name)]
        if matching_names:
            yield InferredSettings(model_args, f"it {verb} {matching_names[0]}")


def _from_timm_transformer(
    checkpoint: Checkpoint, match: WeightMatch, backbone: Backbone
) -> Iterator[InferredSettings]:
    weights = match.weights
    model_args: dict[str, Any]
    if "fc_norm.weight" in match.missing and "norm.weight" in weights:
        model_args = {"global_pool": "token"} if "cls_token" in weights else {"fc_norm": False}
        yield InferredSettings(model_args, "it has norm in place of fc_norm")

    if "reg_token" in match.dropped() or "reg_token" in match.misshapen:
        model_args = {"reg_tokens": weights["reg_token"].shape[1]}
        if match.has_dinov2_registers:
            model_args["no_embed_class"] = True
        yield InferredSettings(model_args, "it has register tokens")

    if _PATCH_PROJECTION in match.misshapen:
        file_shape = weights[_PATCH_PROJECTION].shape
        has_same_channels = file_shape[:2] == match.expected[_PATCH_PROJECTION].shape[:2]
        if has_same_channels:
            yield InferredSettings({"patch_size": file_shape[-1]}, f"of the shape of {_PATCH_PROJECTION}")

    patch_embedding = getattr(backbone.network, "patch_embed", None)
    patch_count = getattr(patch_embedding, "num_patches", None)
    if "pos_embed" in match.misshapen and weights["pos_embed"].shape[1] == patch_count:
        yield InferredSettings({"no_embed_class": True}, "only its patches have positions")

    if any(name.endswith("relative_position_bias_table") for name in match.misshapen):
        image_size = backbone.preprocessing.crop[0]
        yield InferredSettings({"img_size": image_size}, "its windows are not those of the default size")

    if _is_timm_vit_small(backbone) and _has_moco_v3_keys(match) and _names_moco_v3_vit_small(checkpoint):
        yield InferredSettings({"num_heads": 12}, "it is a ViT-S of MoCo v3's code")


def _from_position_tables(match: WeightMatch, backbone: Backbone) -> Iterator[InferredSettings]:
    """Yield the image size that a square table of positions was trained at."""
    if backbone.patch_size is None:
        return
    setting = "img_size" if backbone.library == "timm" else "image_size"
    for name in match.misshapen:
        if not _POSITION_TABLE.search(name) or "text" in name:
            continue
        file_positions = math.prod(match.weights[name].shape[:-1])
        encoder_positions = math.prod(match.expected[name].shape[:-1])
        prefix_tokens = encoder_positions - math.isqrt(encoder_positions) ** 2
        patch_count = file_positions - prefix_tokens
        if patch_count > 0 and math.isqrt(patch_count) ** 2 == patch_count:
            image_size = math.isqrt(patch_count) * backbone.patch_size
            yield InferredSettings({setting: image_size}, f"{name} has {patch_count} positions")


def _from_first_convolution(match: WeightMatch, backbone: Backbone) -> Iterator[InferredSettings]:
    """Yield the number of channels that the network was trained on."""
    setting = _CHANNEL_SETTINGS.get(backbone.library)
    for name in match.misshapen:
        file_shape = match.weights[name].shape
        encoder_shape = match.expected[name].shape
        reads_the_image = len(encoder_shape) >= 4 and encoder_shape[1] == backbone.preprocessing.channels
        if setting and reads_the_image and file_shape[0] == encoder_shape[0] and file_shape[1] != encoder_shape[1]:
            yield InferredSettings({setting: file_shape[1]}, f"of the shape of {name}")


def _is_timm_vit_small(backbone: Backbone) -> bool:
    blocks = list(getattr(backbone.network, "blocks", ()))
    if not blocks or getattr(backbone.network, "embed_dim", None) != 384:
        return False
    attention = getattr(blocks[0], "attn", None)
    return getattr(attention, "num_heads", None) == 6


def _has_moco_v3_keys(match: WeightMatch) -> bool:
    return "base_encoder" in match.flags or "momentum_encoder" in match.flags


def _names_moco_v3_vit_small(checkpoint: Checkpoint) -> bool:
    architecture = checkpoint.content.get("arch")
    return isinstance(architecture, str) and architecture in ("vit_small", "vit_conv_small")


def _runs_open_clip_transformer(backbone: Backbone) -> bool:
    # open_clip's ResNets, and the towers that it takes from timm, have an activation of their own.
    if backbone.library != "open_clip":
        return False
    return isinstance(backbone, TwoTowers) or hasattr(backbone.network.visual, "transformer")


def _is_timm_clip(backbone: Backbone) -> bool:
    architecture = getattr(backbone.network, "pretrained_cfg", {}).get("architecture", "")
    return bool(re.match("vit_.*_clip_", architecture))
