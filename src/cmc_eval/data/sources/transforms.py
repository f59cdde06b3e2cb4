"""A dataset's own transform. Preprocessing is the encoder's business; anything more changes what is evaluated."""

import copy
from typing import Any

import datasets

from cmc_eval.data.content import media_columns
from cmc_eval.errors import InputError, some
from cmc_eval.findings import info, report

_LIBRARIES = ("torch", "torchvision", "timm", "open_clip", "clip")
_PREPROCESSING = frozenset(
    {
        *("Resize", "ResizeKeepRatio", "CenterCrop", "CenterCropOrPad", "RandomCrop", "RandomResizedCrop"),
        *("RandomResizedCropAndInterpolation", "RandomHorizontalFlip", "RandomVerticalFlip", "Normalize", "Identity"),
        *("ToTensor", "PILToTensor", "MaybeToTensor", "MaybePILToTensor", "ToImage", "ToPILImage", "ToPureTensor"),
        *("ToDtype", "ConvertImageDtype", "RGB", "MaybeConvertMode", "_convert_to_rgb", "_convert_image_to_rgb"),
    }
)


def transform_to_apply(transform: object, choice: str | None, owner: str) -> Any:
    """Return the transform without its normalisation, or None if it is dropped. `choice` is `--transform`."""
    if transform is None:
        return None
    effects = [_name(step) for step in _steps(transform) if not _is_preprocessing(step)]
    if not effects:
        message = f"the transform of {owner} is not applied: the encoder does its own resizing and normalising"
        report(info("transform_dropped", message))
        return None
    if is_applied(some(effects), choice, owner):
        return _without_normalisation(transform)
    return None


def is_applied(effects: str, choice: str | None, owner: str) -> bool:
    """Return whether `choice` is to apply a transform with these effects, and report that. It must be given."""
    if choice is None:
        raise InputError(
            f"The transform of {owner} ({effects}) may do more than resize, crop, flip or normalise. Give --transform "
            "apply to score the images that it makes, or --transform drop to score them as they are stored."
        )
    if choice == "apply":
        report(info("transform_applied", f"the transform of {owner} ({effects}) is applied, as asked"))
    else:
        report(info("transform_dropped", f"the transform of {owner} ({effects}) is not applied, as asked"))
    return choice == "apply"


class TransformedRows:
    """A Hugging Face split behind `with_transform`, as a torch dataset of dicts."""

    def __init__(self, split: datasets.Dataset) -> None:
        self._transformed = split
        self._other_columns = split.with_format(None).remove_columns(media_columns(split.features))
        label = split.features.get("label")
        if isinstance(label, datasets.ClassLabel):
            self.classes = label.names

    def __len__(self) -> int:
        return len(self._transformed)

    def __getitem__(self, row: int) -> dict[str, Any]:
        cells = dict(self._transformed[row])
        if "pixel_values" in cells:  # where transformers' examples put the result, beside the original
            cells = {name: cell for name, cell in cells.items() if name not in ("image", "img")}
        if not self._other_columns.column_names:
            return cells
        return self._other_columns[row] | cells


def _steps(transform: Any) -> list[Any]:
    """Return the single steps of a transform, however deeply it is composed."""
    if _is_from_a_library(transform) and _name(transform) in ("Compose", "Sequential"):
        inner = transform.transforms if _name(transform) == "Compose" else transform
        return [step for part in inner for step in _steps(part)]
    return [transform]


def _without_normalisation(transform: Any) -> Any:
    if _name(transform) != "Compose":
        return transform
    kept = copy.copy(transform)
    kept.transforms = [_without_normalisation(step) for step in transform.transforms if _name(step) != "Normalize"]
    return kept


def _is_preprocessing(step: object) -> bool:
    return _is_from_a_library(step) and _name(step) in _PREPROCESSING


def _is_from_a_library(step: object) -> bool:
    return str(getattr(step, "__module__", "")).partition(".")[0] in _LIBRARIES


def _name(step: object) -> str:
    return getattr(step, "__name__", type(step).__name__)
