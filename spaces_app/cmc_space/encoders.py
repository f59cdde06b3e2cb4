"""The models that visitors may use. The owner lists them in two environment variables."""

import functools
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from cmc_eval import FrozenEncoder, InputError
from cmc_space.request import SpaceError

logger = logging.getLogger(__name__)

# Loading a model seeds torch's global generator, and memory is short: one such job at a time.
MODEL_QUEUE = "models"


def probe_encoders() -> list[str]:
    return _listed("CMC_SPACE_ENCODERS", "timm/resnet18.a1_in1k, facebook/dinov2-small")


def image_text_encoders() -> list[str]:
    return _listed("CMC_SPACE_IMAGE_TEXT_ENCODERS", "google/siglip-base-patch16-224")


def require_listed(name: object, listed: list[str]) -> None:
    if name not in listed:
        raise InputError(f"Choose one of this Space's models: {', '.join(listed)}.")


@contextmanager
def loading(name: str) -> Iterator[None]:
    """The owner chose the model and the Hub serves it, so a failure to load it is never the visitor's."""
    try:
        yield
    except Exception as error:
        logger.exception("Cannot load %s.", name)
        raise SpaceError(
            f"The Space could not load {name} from the Hub. Nothing is wrong with your files. Try again later, or "
            "choose another model."
        ) from error


@functools.cache
def require_available(name: str) -> None:
    """Load an encoder once as it comes, so that any later refusal is about the visitor's settings."""
    with loading(name):
        FrozenEncoder.from_pretrained(name)


def _listed(variable: str, default: str) -> list[str]:
    names = [name.strip() for name in os.environ.get(variable, "").split(",") if name.strip()]
    return names or default.split(", ")
