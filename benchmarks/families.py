"""Whether every family of timm and transformers gives its own feature, or is refused with a reason.

The smallest member of each is built with random weights, which are then perturbed: a fresh norm or LayerScale does
nothing, and would hide its absence. It is saved, loaded as a user's, and compared with its own forward pass. Exits 1
if any is wrong. It needs no network.
"""

import argparse
import logging
import re
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from safetensors.torch import save_model
from transformers.models.auto import modeling_auto as auto

from cmc_eval import FrozenEncoder, InputError
from cmc_eval.errors import first_line

TOLERANCE = 1e-3
_LARGE = re.compile(r"large|huge|giant|gigantic|enormous|xl|so\d+m|7b|^test_|nfnet_f[1-7]|x\d\d|_[lh]\d*(_|$)")
_KINDS = ("IMAGE", "IMAGE_CLASSIFICATION", "VIDEO_CLASSIFICATION", "ZERO_SHOT_IMAGE_CLASSIFICATION")
_SHALLOW = {"num_hidden_layers": 2, "num_spatial_layers": 1, "num_temporal_layers": 1, "pred_num_hidden_layers": 1}
_SHALLOW |= {"num_global_layers": 1, "num_frames": 4, "frames_per_clip": 4, "encoder_layers": 1, "decoder_layers": 1}
_SMALL_TEXT = {"num_hidden_layers": 1, "intermediate_size": 16, "intermediate_size_mlp": 16, "num_local_experts": 1}
_MOST_PARAMETERS = 1e9
# Their classifiers read more than their own `pooler_output`, which is what their authors evaluate.
_BY_POOLER = ("dinov2", "dinov2_with_registers", "clip", "metaclip_2", "siglip", "siglip2")


class NotBuiltError(Exception):
    """The library cannot build or run its own default model here, so there is nothing to compare with."""


@torch.no_grad()
def perturbed(model: Any) -> Any:
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point() or not tensor.numel():
            continue
        if name.endswith("running_var"):
            tensor.uniform_(0.8, 1.6, generator=generator)
        elif tensor.squeeze().ndim <= 1 or not tensor.any():
            tensor.add_(torch.randn(tensor.shape, generator=generator), alpha=0.1)
    return model.eval().requires_grad_(False)


def error(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    theirs = theirs.flatten(1)
    return float((ours - theirs).norm() / theirs.norm()) if ours.shape == theirs.shape else float("inf")


def smallest_timm_model(family: str) -> str:
    names = timm.list_models(module=family)

    def parameters(name: str) -> int:
        with torch.device("meta"):
            return sum(each.numel() for each in timm.create_model(name).parameters())

    return min([name for name in names if not _LARGE.search(name)] or names, key=parameters)


def check_timm(name: str, folder: Path) -> tuple[FrozenEncoder, float]:
    torch.manual_seed(0)
    trained = perturbed(timm.create_model(name))
    save_model(trained, str(folder / "trained.safetensors"))
    size = None if timm.data.resolve_model_data_config(trained)["crop_mode"] != "border" else 224
    encoder = FrozenEncoder.from_pretrained(f"timm/{name}", weights=folder / "trained.safetensors", image_size=size)
    images = encoder.example_input(1)
    [ours] = encoder(images, pooling="own").values()
    return encoder, error(ours, trained.forward_head(trained.forward_features(images), pre_logits=True))


def transformers_types() -> list[str]:
    return sorted({name for kind in _KINDS for name in getattr(auto, f"MODEL_FOR_{kind}_MAPPING_NAMES")})


def small_model(model_type: str) -> tuple[Any, Any]:
    """A classifier where there is one, with the default config made shallow; and the config of what reads images."""
    config = transformers.AutoConfig.for_model(model_type)
    vision = getattr(config, "vision_config", config)
    text = getattr(config, "text_config", None)
    for part, values in ((vision, {} if hasattr(vision, "depths") else _SHALLOW), (text, _SMALL_TEXT)):
        part and part.update({key: value for key, value in values.items() if hasattr(part, key)})
    if text and text.vocab_size > 100_000:
        text.update({"hidden_size": 64, "head_dim": 8, "num_attention_heads": 8, "num_key_value_heads": 8})
    if getattr(text, "layer_types", None):
        text.layer_types = text.layer_types[:1]
    if hasattr(vision, "stage_names") and hasattr(vision, "num_hidden_layers") and not hasattr(vision, "depths"):
        vision.stage_names = ["stem", "stage1", "stage2"]
        vision.set_output_features_output_indices(None, [2])
    tasks = [auto.MODEL_FOR_VIDEO_CLASSIFICATION_MAPPING, auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING]
    mappings = [*tasks * (model_type not in _BY_POOLER), auto.MODEL_MAPPING, auto.MODEL_FOR_IMAGE_MAPPING]
    kind = next(mapping[type(config)] for mapping in mappings if type(config) in mapping)
    kind = kind[0] if isinstance(kind, tuple) else kind
    with torch.device("meta"):
        if (count := kind._from_config(config).num_parameters()) > _MOST_PARAMETERS:
            raise MemoryError(f"it has {count / 1e9:.0f} billion parameters")
    return perturbed(kind._from_config(config)), vision


def own_feature(model: Any, images: torch.Tensor, frames: int) -> torch.Tensor:
    """What its last layer reads, or else its pooler's output, or else its class token or its mean."""
    images = images.contiguous() if frames == 1 else images.contiguous().unflatten(0, (-1, frames))
    if "Classification" in type(model).__name__:
        read = []
        last = [part for part in model.modules() if isinstance(part, torch.nn.Linear | torch.nn.Conv2d)][-1]
        last = model.classifier if model.config.model_type == "levit" else last  # its BatchNorm is part of the head
        last.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0]))
        model(images)
        return read[0]
    tower = getattr(model, "vision_model", getattr(model, "vision_tower", model))
    if hasattr(tower.config, "mask_ratio"):
        tower.config.mask_ratio = 0.0
    if model.config.model_type == "siglip2":
        processor, unchanged = transformers.Siglip2ImageProcessor(), {"do_rescale": False, "do_normalize": False}
        count = (images.shape[-1] // processor.patch_size) ** 2
        output = tower(*processor([*images], max_num_patches=count, return_tensors="pt", **unchanged).values())
    else:
        output = tower(images)
    pooled, last = output.get("pooler_output"), output.last_hidden_state
    if pooled is not None and not hasattr(getattr(tower, "pooler", None), "dense"):
        return pooled
    if last.ndim == 4:
        return last.mean(dim=(2, 3))
    return last[:, 0] if any("cls_token" in name for name, _ in tower.named_parameters()) else last.mean(1)


def check_transformers(model_type: str, folder: Path) -> tuple[FrozenEncoder, float]:
    torch.manual_seed(0)
    try:
        trained, vision = small_model(model_type)
        trained.save_pretrained(folder)
    except Exception as failure:
        raise NotBuiltError(first_line(failure)) from failure
    size = getattr(vision, "image_size", None) or 224
    size = min(size if isinstance(size, int) else size[0], 224 if hasattr(vision, "hidden_sizes") else 1024)
    encoder = FrozenEncoder.from_pretrained(folder, image_size=size, mean=0.5, std=0.5)
    images = encoder.example_input(1)
    [ours] = encoder(images, pooling="own").values()
    return encoder, error(ours, own_feature(trained, images, encoder.backbone.frames))


def verdict(library: str, name: str) -> tuple[str, str]:
    """`right`, `refused`, `not built` or `wrong`, and the details."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            encoder, found = (check_timm if library == "timm" else check_transformers)(name, Path(folder))
        except (InputError, NotBuiltError) as failure:
            return "refused" if isinstance(failure, InputError) else "not built", str(failure).replace(folder, name)
        except Exception as failure:
            return "wrong", f"{type(failure).__name__}: {first_line(failure)}"
    last = encoder.layer_names[-1]
    poolings = ", ".join(f"{each} is {encoder.pooling_used(last, each)}" for each in ("default", "own"))
    return (
        "right" if found <= TOLERANCE else "wrong",
        f"error {found:.0e}; {len(encoder.layer_names)} layers; {poolings}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", choices=["timm", "transformers"], help="default: both")
    parser.add_argument("families", nargs="*", help="timm's modules or transformers' model types (default: all)")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    counts: Counter[tuple[str, str]] = Counter()
    for library, families in (("timm", timm.list_modules()), ("transformers", transformers_types())):
        for family in families:
            if args.library in (None, library) and family in (args.families or families):
                name = smallest_timm_model(family) if library == "timm" else family
                outcome, details = verdict(library, name)
                counts[library, outcome] += 1
                print(f"{outcome:9}  {library:12}  {name:36}  {details}", flush=True)
    print("\n".join(f"{library}: {count} {outcome}" for (library, outcome), count in sorted(counts.items())))
    sys.exit(any(outcome == "wrong" for _, outcome in counts))


if __name__ == "__main__":
    main()
