"""`compute_metrics` for a stock `transformers.Trainer`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from accelerate.state import GradientState

from .catalog import make_scorer, metric_name
from .inputs import as_class_ids, as_numbers, check_same_length
from .iou_scorer import IouScorer
from .pixel_pairs import PixelPairs
from .scorer import Reduced, Scorer

_PADDING = -100


def trainer_metrics(name: str, **options: Any) -> "MetricHook":
    """Return a `compute_metrics` for `Trainer` that scores the metric `name` with these options.

    It works with or without `batch_eval_metrics`. Pass its `preprocess` as `preprocess_logits_for_metrics` so that
    Trainer gathers only what the metric needs.
    """
    hook_class = _HOOKS[metric_name(name)]
    return hook_class(make_scorer(name, **options))


class MetricHook(ABC):
    """Reduces each batch that `Trainer` hands over, and scores them all when it asks for the result."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._parts: list[Reduced] = []
        self._loader: object = None

    def __call__(self, evaluation: Any, compute_result: bool = True) -> dict[str, float]:
        # Taken out first, so that a failure leaves nothing for the next evaluation. An evaluation that was
        # interrupted elsewhere is told by its data loader.
        parts = self._parts
        self._parts = []
        loader = GradientState().active_dataloader
        if loader is not self._loader:
            parts = []
        for outputs, labels in _batches(evaluation[0], evaluation[1]):
            parts += self._reduce(outputs, labels)
        if not compute_result:
            self._parts = parts
            self._loader = loader
            return {}
        self._loader = None
        result = self._scorer.summarise(parts)
        # Trainer writes its metrics into JSON with each checkpoint, which has no place for arrays.
        return {key: value for key, value in result.items() if isinstance(value, int | float)}

    @abstractmethod
    def preprocess(self, logits: object, labels: object) -> Any:
        """Return what the metric needs of the outputs, as `preprocess_logits_for_metrics`.

        It has one row for each item, so that Trainer can drop the last batch's repeats.
        """

    @abstractmethod
    def _reduce(self, outputs: object, labels: object) -> list[Reduced]: ...


class _TopkHook(MetricHook):
    def preprocess(self, logits: object, labels: object) -> Any:
        return _main_output(logits)

    def _reduce(self, outputs: object, labels: object) -> list[Reduced]:
        scores = as_numbers(_main_output(outputs), "predictions")
        labels = as_class_ids(_only(labels), "references")
        check_same_length(predictions=scores, references=labels)
        if labels.shape[1:] == (1,) and scores.ndim <= 2:
            labels = labels[:, 0]
        has_class_axis = scores.dtype.kind == "f" and scores.ndim > 1
        shape_of_items = scores.shape[:-1] if has_class_axis else scores.shape[: labels.ndim]
        # Labels for each token become one list, and padding is left out.
        if labels.shape == shape_of_items and (labels.ndim > 1 or _PADDING in labels):
            is_labelled = labels != _PADDING
            scores, labels = scores[is_labelled], labels[is_labelled]
        return self._scorer.reduce({"predictions": scores, "references": labels})


class _SegmentationHook(MetricHook):
    def __init__(self, scorer: IouScorer) -> None:
        super().__init__(scorer)
        self._num_labels = scorer.label_rules().num_labels  # a missing one fails now, not after an epoch
        self._width: int | None = None  # of this evaluation's first batch

    def __call__(self, evaluation: Any, compute_result: bool = True) -> dict[str, float]:
        self._width = None
        outputs, labels = evaluation[0], evaluation[1]
        if _are_lists_of_single_masks(outputs, labels):
            evaluation = (_as_batches_of_one(outputs), _as_batches_of_one(labels))
        return super().__call__(evaluation, compute_result)

    def preprocess(self, logits: object, labels: object) -> Any:
        logits = _main_output(logits)
        if labels is None or logits.ndim != 4:
            return logits
        labels = _only(labels)
        height, width = labels.shape[-2:]
        unpadded_height = _height_before_gathering(logits, labels)
        masks = torch.stack(list(self._masks(logits, (unpadded_height, width))))
        masks = torch.nn.functional.pad(masks, (0, 0, 0, height - unpadded_height), value=_PADDING)
        if self._width is None:
            self._width = width
        if width == self._width:
            return masks
        # Trainer joins batches of different heights only, and takes the labels as this call leaves them.
        labels.data = _rewrapped(labels, self._width)
        return _rewrapped(masks, self._width)

    def _reduce(self, outputs: object, labels: object) -> list[Reduced]:
        outputs = _main_output(outputs)
        labels = _only(labels)
        if getattr(outputs, "ndim", None) == 4:  # logits
            check_same_length(predictions=outputs, references=labels)
            parts = []
            for mask, reference in zip(self._masks(outputs, labels.shape[-2:]), labels, strict=True):
                parts += self._scorer.reduce({"predictions": [mask], "references": [reference]})
        elif getattr(labels, "ndim", None) == 2:  # one mask, or a batch of flattened ones: the counts are the same
            parts = self._scorer.reduce({"predictions": [outputs], "references": [labels]})
        else:
            parts = self._scorer.reduce({"predictions": outputs, "references": labels})
        return [_without_padding(PixelPairs(**part)) for part in parts]

    def _masks(self, logits: Any, size: Any) -> Iterator[torch.Tensor]:
        """Yield each image's predicted mask in turn: a whole batch's logits at that size can take gigabytes."""
        is_binary = logits.shape[1] == 1
        class_count = max(logits.shape[1], 2)
        if class_count != self._num_labels:
            raise ValueError(f"`num_labels`: expected {class_count}, as in the logits, got {self._num_labels}.")
        for index, image in enumerate(logits):
            image = torch.as_tensor(image).float()
            if image.isnan().any():
                raise ValueError(f"`predictions`: expected logits, got NaN in image {index}.")
            image = image.clamp(-1e30, 1e30)  # interpolating a masked logit, -inf, would give NaN
            image = torch.nn.functional.interpolate(image[None], tuple(size), mode="bilinear", align_corners=False)[0]
            mask = image[0] > 0 if is_binary else image.max(dim=0).indices
            yield mask.to(torch.int32)


class _ContrastiveHook(MetricHook):
    def preprocess(self, logits: object, labels: object) -> Any:
        if isinstance(logits, Mapping) and {"image_embeddings", "text_embeddings"} <= set(logits):
            return logits
        # CLIP's order, which SigLIP and the other dual encoders in transformers share.
        if isinstance(logits, tuple | list) and [getattr(output, "ndim", 0) for output in logits[:4]] == [2] * 4:
            return {"image_embeddings": logits[3], "text_embeddings": logits[2]}
        raise ValueError(
            "Expected CLIP's outputs: logits_per_image, logits_per_text, text_embeds, image_embeds. Logits alone "
            "compare only the pairs of one batch. For another model, have `preprocess_logits_for_metrics` return "
            "a dict of `image_embeddings` and `text_embeddings`."
        )

    def _reduce(self, outputs: Any, labels: Any) -> list[Reduced]:
        ids = None if labels is None or len(labels) == 0 else _only(labels)
        return self._scorer.reduce({**self.preprocess(outputs, labels), "image_ids": ids, "text_ids": ids})


_HOOKS: dict[str, Any] = {
    "clip_diagonal_accuracy": _ContrastiveHook,
    "mean_iou": _SegmentationHook,
    "topk_accuracy": _TopkHook,
}


def _batches(outputs: Any, labels: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each batch's outputs and labels. With `eval_do_concat_batches=False`, Trainer hands over lists of them."""
    if isinstance(labels, list) and labels and isinstance(labels[0], np.ndarray | tuple):
        yield from zip(outputs, labels, strict=True)
    else:
        yield outputs, labels


def _main_output(outputs: object) -> Any:
    """Return the logits, which come before any hidden states and attentions."""
    if isinstance(outputs, Mapping) and "logits" in outputs:
        return outputs["logits"]
    return outputs[0] if isinstance(outputs, tuple) else outputs


def _only(labels: object) -> Any:
    """Return the one column of labels, which Trainer may have put in a tuple."""
    if not isinstance(labels, tuple):
        return labels
    if len(labels) != 1:
        raise ValueError(f"Expected one column of labels, got {len(labels)}. Set `label_names` in TrainingArguments.")
    return labels[0]


def _are_lists_of_single_masks(outputs: Any, labels: Any) -> bool:
    """False for batches of flattened masks, whose labels are 2-D too, but whose predictions have the same shape."""
    if not isinstance(labels, list) or not labels or len(outputs) != len(labels):
        return False
    return getattr(labels[0], "ndim", 0) == 2 and getattr(outputs[0], "ndim", 0) == 3


def _as_batches_of_one(items: Any) -> list[np.ndarray]:
    return [np.asarray(torch.as_tensor(item).cpu())[None] for item in items]


def _rewrapped(masks: torch.Tensor, width: int) -> torch.Tensor:
    """Return the same pixels in rows of another width, the last of which is padded."""
    flat = masks.flatten(1)
    if flat.dtype == torch.uint8:  # it cannot hold the padding
        flat = flat.int()
    padded = torch.nn.functional.pad(flat, (0, -flat.shape[1] % width), value=_PADDING)
    return padded.view(len(flat), -1, width)


def _height_before_gathering(logits: torch.Tensor, labels: torch.Tensor) -> int:
    """Return the masks' own height, which the logits' proportions tell.

    Trainer pads masks to the tallest of any process, and not their logits.
    """
    height, width = labels.shape[-2:]
    if not torch.distributed.is_available() or not torch.distributed.is_initialized():
        return height
    row_has_labels = (labels != _PADDING).any(dim=-1).reshape(-1, height).any(dim=0)
    labelled_rows = row_has_labels.nonzero()
    labelled_height = int(labelled_rows[-1]) + 1 if len(labelled_rows) else height
    expected_height = width * logits.shape[-2] / logits.shape[-1]
    return min(height, labelled_height, key=lambda candidate: abs(candidate - expected_height))


def _without_padding(pairs: PixelPairs) -> Reduced:
    is_labelled = pairs.references != _PADDING
    return {name: column[is_labelled] for name, column in pairs._asdict().items()}
