"""check_method and check_target: which checks each runs, and on what."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import datasets

from cmc_eval.engine.encoder_loading import EncoderSource
from cmc_eval.engine.lookup import find_methods
from cmc_eval.errors import InputError
from cmc_eval.testing import method_checks, run_checks, target_checks
from cmc_eval.testing.samples import SAMPLE_KINDS, as_bags_of_one, sample_dataset, sample_encoder
from cmc_eval.testing.subject import Subject

Check = Callable[[Subject], None]
Splits = Mapping[str, datasets.Dataset]

_RUN_CHECKS = (
    run_checks.check_repeatable,
    run_checks.check_record,
    run_checks.check_test_truth_chooses_nothing,
)
_METHOD_CHECKS = (
    *_RUN_CHECKS,
    method_checks.check_fits_are_independent,
    method_checks.check_items_are_predicted_alone,
    method_checks.check_validation_truth_changes_no_candidate,
    method_checks.check_groups_stay_apart,
    method_checks.check_saved_probe,
)
_TARGET_CHECKS = (
    target_checks.check_baseline_ignores_truth,
    target_checks.check_right_answers_score_best,
    target_checks.check_order_changes_no_score,
    *_RUN_CHECKS,
    method_checks.check_groups_stay_apart,
)


def check_method(
    method: object, dataset: Splits | None = None, *, encoder: EncoderSource | None = None, **options: Any
) -> None:
    """Run a method on small data, and raise `AssertionError` at the first rule that it breaks.

    Args:
        method: What `probe` takes as its `protocol`, or "zero-shot". None is the target's default.
        dataset: A `train` and a `test` split, of a few dozen rows each. By default there is a generated one for each
            kind of target that the method fits, and the method must also beat the baseline on it.
        encoder: By default a tiny network with random weights.
        **options: Those of `probe`.
    """
    options = options | {"protocol": method}
    if dataset is not None:
        _run_checks(_METHOD_CHECKS, dataset, encoder, options)
        return
    for kind in _kinds_to_try(method):
        _run_checks((*_METHOD_CHECKS, method_checks.check_learns), sample_dataset(kind), encoder, options)


def check_target(target: object, dataset: Splits, *, encoder: EncoderSource | None = None, **options: Any) -> None:
    """Run a target on small data, and raise `AssertionError` at the first rule that it breaks.

    Args:
        target: What `probe` takes as its `target`. None is the one that the dataset's columns tell.
        dataset: A `train` and a `test` split, of a few dozen rows each, with images and the target's column.
        encoder: By default a tiny network with random weights.
        **options: Those of `probe`, such as the `protocol` that fits it.
    """
    _run_checks(_TARGET_CHECKS, dataset, encoder, options | {"target": target})


def _kinds_to_try(method: object) -> list[str]:
    entries = [] if method is None else find_methods(method)
    if entries and isinstance(entries[0].source, list):
        from sklearn.base import is_regressor

        return ["number"] if is_regressor(entries[0].source[0]) else ["class", "tags"]
    kinds = [kind for kind in SAMPLE_KINDS if any(kind in entry.kinds for entry in entries)]
    if not kinds:
        raise InputError("dataset: data is generated only for methods that fit classes, tags or numbers. Give some.")
    return kinds


def _run_checks(
    checks: Sequence[Check], dataset: Splits, encoder: EncoderSource | None, options: Mapping[str, Any]
) -> None:
    if not (isinstance(dataset, Mapping) and "test" in dataset):
        raise InputError("dataset: expected a DatasetDict with train and test. cmc_eval.preview(folder).data is one.")
    splits = {name: dataset[name] for name in ("train", "test") if name in dataset}
    if options.get("bags") or options.get("protocol") == "mil":
        splits = as_bags_of_one(splits)
    with tempfile.TemporaryDirectory(prefix="cmc-eval-") as folder:
        subject = Subject(sample_encoder() if encoder is None else encoder, splits, options, Path(folder))
        for check in checks:
            check(subject)
