"""The models that visitors may use. The owner lists them in two environment variables."""

import os

from cmc_eval import InputError

# Loading a model seeds torch's global generator, and memory is short: one such job at a time.
MODEL_QUEUE = "models"


def probe_encoders() -> list[str]:
    return _listed("CMC_SPACE_ENCODERS", "timm/resnet18.a1_in1k, facebook/dinov2-small")


def image_text_encoders() -> list[str]:
    return _listed("CMC_SPACE_IMAGE_TEXT_ENCODERS", "google/siglip-base-patch16-224")


def require_listed(name: object, listed: list[str]) -> None:
    if name not in listed:
        raise InputError(f"Choose one of this Space's models: {', '.join(listed)}.")


def _listed(variable: str, default: str) -> list[str]:
    names = [name.strip() for name in os.environ.get(variable, "").split(",") if name.strip()]
    return names or default.split(", ")
