import tracemalloc

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import confusion_matrix, jaccard_score, recall_score
from torchmetrics.functional.classification import multiclass_jaccard_index

from cmc_eval import load_metric
from cmc_eval.metrics.confusion import ConfusionMatrix, iou_scores

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def compute(prediction, reference, **options):
    """Score one mask of one row."""
    return load_metric("mean_iou").compute(predictions=[[prediction]], references=[[reference]], **options)


def test_absent_classes():
    result = compute([0, 1], [0, 1], num_labels=4)
    assert (result["mean_iou"], result["mean_iou_present"], result["mean_accuracy"]) == (0.5, 1.0, 1.0)
    np.testing.assert_array_equal(result["per_category_iou"], [1, 1, np.nan, np.nan])
    assert compute([0, 1], [0, 1], num_labels=4, absent="skip")["mean_iou"] == 1.0
    filled = compute([0, 1], [0, 1], num_labels=3, absent="skip", nan_to_num=-1, percent=True)
    assert (filled["mean_iou"], filled["per_category_accuracy"].tolist()) == (100.0, [100, 100, -1])


def test_label_map_is_applied_once_and_not_in_place():
    reference = np.array([[[1, 2, 0]]])
    metric = load_metric("mean_iou", num_labels=3, label_map={0: 1, 1: 2, 2: 0})
    assert metric.compute(predictions=[[[2, 0, 1]]], references=reference)["mean_iou"] == 1.0
    assert reference.tolist() == [[[1, 2, 0]]]


def test_reduce_labels():
    assert compute([0, 0, 1, 1], [0, 1, 2, 255], num_labels=2, ignore_index=255, reduce_labels=True)["mean_iou"] == 1
    assert compute([1, 0, 1], [0, 1, 2], num_labels=2, reduce_labels=True)["mean_iou"] == 1


def test_the_ignored_class_is_not_in_the_mean():
    result = compute([0, 0, 1, 2], [0, 1, 1, 2], num_labels=3, ignore_index=0)
    assert result["mean_iou"] == result["mean_iou_present"] == 0.75


def test_predicting_the_ignored_label_is_a_miss():
    result = compute([255, 0, 9], [0, 0, 255], num_labels=1, ignore_index=255)
    assert result["mean_iou"] == result["pixel_accuracy"] == 0.5


@pytest.mark.parametrize("dtype, label", [(np.uint8, 39), (np.int8, 127), (np.uint16, 894), (np.uint64, 894)])
def test_narrow_types_do_not_overflow(dtype, label):
    mask = np.array([label], dtype)
    assert compute(mask, mask, num_labels=label + 1)["per_category_iou"][label] == 1


@pytest.mark.parametrize(
    "prediction, reference, options, message",
    [
        ([0, 1, 0, 0], [0, 1, 7, 7], {}, r"`references\[0\]`.*got label 7"),
        ([0, 5], [0, 1], {}, r"`predictions\[0\]`.*got label 5"),
        ([0, 1], [0, -1], {}, "got label -1"),
        ([0, 1], [0, 2**40], {}, "oversized label"),
        ([0.1, 0.9], [0, 1], {}, "non-integer"),
        ([0, np.nan], [0, 1], {}, "non-integer"),
        ([0, 1], [255, 255], {"ignore_index": 255}, "no valid pixels"),
        ([0, 1, 1], [0, 1], {}, r"\(1, 3\).*\(1, 2\)"),
        ([0, 1], [0, 1], {"num_labels": None}, "`num_labels` is missing"),
        ([0, 1], [0, 1], {"num_labels": 0}, "`num_labels`"),
        ([0, 1], [0, 1], {"ignore_index": "255"}, "`ignore_index`"),
        ([0, 1], [0, 1], {"label_map": {"0": 1}}, "`label_map`"),
        ([0, 1], [0, 1], {"absent": "drop"}, "`absent`"),
        ([0, 1], [0, 1], {"reduce_labels": True, "ignore_index": 0}, "before or after"),
    ],
)
def test_bad_input_is_named(prediction, reference, options, message):
    with pytest.raises(ValueError, match=message):
        compute(prediction, reference, **{"num_labels": 2, **options})


def test_pooled_and_per_image():
    predictions, references = [[[0, 0, 0, 0]], [[0, 1, 1, 1]]], [[[0, 0, 0, 1]], [[0, 1, 1, 1]]]
    metric = load_metric("mean_iou", num_labels=2)
    assert metric.compute(predictions=predictions, references=references)["mean_iou"] == pytest.approx(0.775)
    for per_image, expected in ((False, 0.775), (True, 0.6875)):
        for prediction, reference in zip(predictions, references, strict=True):
            metric.add(prediction=prediction, reference=reference)
        assert metric.compute(per_image=per_image)["mean_iou"] == pytest.approx(expected)


def test_per_image_says_when_a_mask_has_no_valid_pixel(caplog):
    metric = load_metric("mean_iou", num_labels=1, ignore_index=255, per_image=True)
    scores = metric.compute(predictions=[[[0]], [[0]]], references=[[[0]], [[255]]])
    assert (scores["mean_iou"], scores["empty_masks"]) == (1, 1)
    assert "left out of the mean: 1" in caplog.text


def palette(ids):
    image = Image.fromarray(np.array(ids, np.uint8))
    image.putpalette([255, 0, 0, 0, 255, 0, 0, 0, 255])
    return image


@pytest.mark.parametrize(
    "ids, convert",
    [
        ([[0, 1, 2]], lambda ids: [palette(ids)]),
        ([[0, 300, 894]], lambda ids: [Image.fromarray(np.array(ids, np.uint16))]),
        ([[0, 1, 1]], lambda ids: [Image.fromarray(np.array(ids, bool))]),
        ([[0, 1, 2]], lambda ids: datasets.Dataset.from_dict({"mask": [palette(ids)]})["mask"]),
        ([[0, 1, 2]], lambda ids: torch.tensor([[ids]], dtype=torch.float16)),
    ],
)
def test_images_columns_and_tensors_give_their_ids(ids, convert):
    metric = load_metric("mean_iou", num_labels=895, absent="skip")
    assert metric.compute(predictions=[ids], references=convert(ids))["mean_iou"] == 1


@pytest.mark.parametrize("mask, message", [(Image.new("RGB", (2, 2)), "colour image"), (np.zeros((2, 2, 3)), "argmax")])
def test_colours_are_refused(mask, message):
    with pytest.raises(ValueError, match=message):
        load_metric("mean_iou", num_labels=2).compute(predictions=[mask], references=[mask])


@pytest.mark.parametrize("seed", range(12))
def test_any_batching_matches_scikit_learn_and_torchmetrics(seed):
    random = np.random.default_rng(seed)
    classes, ignored, run = (5, 40, 894)[seed % 3], (-100, 255, 65535)[seed % 3], (1, 16)[seed % 2]
    labels = [*random.choice(classes, min(classes - 1, 12), replace=False)]
    shapes = random.integers(1, 9, (7, 2))
    predictions = [random.choice(labels, shape).repeat(run, axis=1) for shape in shapes]
    references = [random.choice([*labels, ignored], shape).repeat(run, axis=1) for shape in shapes]
    metric = load_metric("mean_iou")
    for start, stop in zip([0, *(cuts := sorted(random.integers(0, 8, 3)))], [*cuts, 7], strict=True):
        metric.add_batch(predictions=predictions[start:stop], references=references[start:stop])
    result = metric.compute(num_labels=classes, ignore_index=ignored)

    predicted, true = (np.concatenate([mask.ravel() for mask in masks]) for masks in (predictions, references))
    peer = multiclass_jaccard_index(torch.tensor(predicted), torch.tensor(true), classes, ignore_index=ignored)
    assert result["mean_iou_present"] == pytest.approx(peer.item())
    predicted, true = predicted[true != ignored], true[true != ignored]
    iou = jaccard_score(true, predicted, labels=range(classes), average=None, zero_division=0)
    np.testing.assert_allclose(np.nan_to_num(result["per_category_iou"]), iou)
    assert result["mean_iou"] == pytest.approx(iou.mean())
    assert result["mean_accuracy"] == pytest.approx(
        recall_score(true, predicted, labels=np.unique(true), average="macro")
    )
    assert result["overall_accuracy"] == result["pixel_accuracy"] == pytest.approx(np.mean(predicted == true))


def test_real_masks_match_scikit_learn(real_data):
    paths = sorted(
        path for path in (real_data / "nyu_folder").rglob("*.png") if "mask" in str(path.relative_to(real_data))
    )
    masks = [np.array(Image.open(path)) for path in paths[:5]]
    assert len(masks) == 5
    confusion = ConfusionMatrix(14, ignore_index=0)
    counts = np.array([confusion.add(*pair) for pair in zip(masks[1:], masks, strict=False)])
    predicted, true = np.ravel(masks[1:]), np.ravel(masks[:-1])
    predicted, true = predicted[true > 0], true[true > 0]
    np.testing.assert_array_equal(confusion.matrix, confusion_matrix(true, predicted, labels=range(14)))
    expected = jaccard_score(true, predicted, labels=range(1, 14), average="macro", zero_division=0)
    metric = load_metric("mean_iou", num_labels=14, ignore_index=0)
    assert metric.compute(predictions=masks[1:], references=masks[:-1])["mean_iou"] == pytest.approx(expected)
    draws = iou_scores(np.array([counts.sum(axis=0), confusion.counts]), ignore_index=0)["mean_iou"]
    assert draws == pytest.approx([expected] * 2)


def test_threads_keep_the_order_and_the_errors(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    predictions, references = np.random.default_rng(0).integers(0, 3, (2, 4, 300, 400))
    metric = load_metric("mean_iou", num_labels=3)
    result = metric.compute(predictions=predictions, references=torch.tensor(references))
    assert result["pixel_accuracy"] == np.mean(predictions == references)
    for stray, message in ((7, "label 7"), (0.5, "non-integer")):
        spoilt = references.astype(float)
        spoilt[2, 0, 0] = stray
        with pytest.raises(ValueError, match=rf"references\[2\].*{message}"):
            metric.compute(predictions=predictions, references=spoilt)


def test_masks_are_not_kept():
    metric, mask = load_metric("mean_iou"), np.random.default_rng(0).integers(0, 40, (480, 640))
    tracemalloc.start()
    for shift in range(20):
        metric.add(prediction=np.roll(mask, shift), reference=mask.copy())
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < mask.size  # twenty pairs take less than one mask of bytes
