"""The loader of CMC's row in the table of encoder families."""

from typing import Any

from cmc_eval.cmc.encoder.backbone import CMCBackbone
from cmc_eval.cmc.encoder.config import CMCConfig
from cmc_eval.cmc.encoder.model import CMCModel
from cmc_eval.encoders.families.transformers_loading import load_whole_model
from cmc_eval.encoders.spec import EncoderSpec
from cmc_eval.errors import InputError


def load_cmc(spec: EncoderSpec, stored_config: dict[str, Any]) -> CMCBackbone:
    """Load a folder or a Hub repository that `pretrain` or `convert` wrote. transformers reads the config itself."""
    if spec.model_args or spec.normalisation:
        raise InputError(f"--model-args, --mean and --std do not apply to {spec.name}, whose config holds its own.")
    config = CMCConfig.from_pretrained(spec.name, revision=spec.revision)
    ignored_weights: list[str] = []
    if spec.pretrained:
        model, ignored_weights = load_whole_model(CMCModel, spec, config)
    else:
        model = CMCModel(config)
    backbone = CMCBackbone(model.float(), spec.views)
    backbone.preprocessing = backbone.preprocessing.with_image_size(spec.image_size)
    backbone.ignored_weights = ignored_weights
    return backbone
