"""Loads a transformers vision model, refusing a checkpoint that would leave part of it random."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoImageProcessor, AutoModel

from cmc_eval.encoders.backbone import Backbone
from cmc_eval.encoders.families.processor_import import read_processor
from cmc_eval.encoders.families.transformers_backbones import UNREAD_WEIGHTS, adapt
from cmc_eval.encoders.preprocessing import Preprocessing
from cmc_eval.errors import InputError


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide its bars and its reports on unused heads; missing weights are checked here instead."""
    verbosity, had_bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_bars:
            transformers.logging.enable_progress_bar()


@quiet_transformers()
def load_whole_model(model_class: Any, name: str, revision: str | None, config: Any) -> Any:
    model, report = model_class.from_pretrained(
        name, revision=revision, config=config, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
    )
    if missing := sorted(key for key in report["missing_keys"] if not UNREAD_WEIGHTS.search(key)):
        raise InputError(
            f"{name} lacks {len(missing)} of its model's weights, such as {missing[0]}, which would stay random. "
            "Check that its config.json belongs to its weights."
        )
    return model


@quiet_transformers()
def load_transformers(
    name: str,
    pretrained: bool,
    revision: str | None,
    image_size: int | None,
    preprocessing: Preprocessing | None,
    adapter: Callable[[Any, Preprocessing], Backbone] | None = None,
) -> Backbone:
    config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    if not hasattr(getattr(config, "vision_config", config), "num_channels"):
        raise InputError(f"{name} is a {config.model_type} model, which takes no images. Name a vision encoder.")
    if preprocessing is None:
        try:
            processor = AutoImageProcessor.from_pretrained(name, revision=revision, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"{name} has no readable preprocessor_config.json, so its normalisation is unknown. "
                "Save its image processor beside it: processor.save_pretrained(folder)."
            ) from error
        preprocessing = read_processor(processor, name, image_size)
    if pretrained:
        model = load_whole_model(AutoModel, name, revision, config)
    else:
        model = AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
    return (adapter or adapt)(model, preprocessing.with_image_size(image_size))
