import doctest
import importlib
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import evaluate
import numpy as np
import pytest

from cmc_eval import load_metric
from cmc_eval.metrics.catalog import SCORERS
from cmc_eval.metrics.evaluate_ids import register_metrics

ROOT = Path(__file__).parents[2]
HITS = {"predictions": [[1, 0, 0]] * 2, "references": [0, 0]}
MISSES = {"predictions": [[1, 0.5, 0]] * 2, "references": [1, 1]}


@pytest.fixture
def passed_on(monkeypatch):
    """Registers for one test, and gives the ids that were left to evaluate."""
    ids = []

    def stock(path, **_):
        ids.append(path)
        raise FileNotFoundError(path)

    monkeypatch.setattr(evaluate.loading, "evaluation_module_factory", stock)
    register_metrics()
    return ids


@pytest.mark.parametrize("name", SCORERS)
def test_cards_run_as_typed_in_a_clone(name, monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(evaluate.config, "HF_EVALUATE_OFFLINE", True)
    stock = evaluate.loading.evaluation_module_factory.__wrapped__  # the cards do not import cmc_eval
    monkeypatch.setattr(evaluate.loading, "evaluation_module_factory", stock)
    failed, attempted = doctest.testfile(f"metrics/{name}/README.md", module_relative=False)
    assert attempted > 3 and not failed


@pytest.mark.parametrize("name", ["confusion", "contrastive", "loading", "ranking", "retrieval"])
def test_docstring_examples(name):
    failed, attempted = doctest.testmod(importlib.import_module(f"cmc_eval.metrics.{name}"))
    assert attempted and not failed


def test_register_answers_our_ids_and_no_others(passed_on, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    factory = evaluate.loading.evaluation_module_factory
    register_metrics()
    assert evaluate.loading.evaluation_module_factory is factory
    for name in SCORERS:
        metric = evaluate.load(f"cmc/{name}")
        assert (metric.name, type(metric)) == (name, type(load_metric(name)))
    assert evaluate.load("cmc/topk_accuracy", k=2).compute(**MISSES)["top2_accuracy"] == 1
    for other in ("mean_iou", "cmc/other"):
        with pytest.raises(FileNotFoundError):
            evaluate.load(other)
    assert passed_on == ["mean_iou", "cmc/other"]
    with pytest.raises(ValueError, match="revision"):
        evaluate.load("cmc/mean_iou", revision="v1")


def test_load_refuses_unknown_names_and_options():
    with pytest.raises(ValueError, match="Choose from: clip_diagonal_accuracy"):
        load_metric("accuracy")
    with pytest.raises(ValueError, match="Unknown argument `num_classes`"):
        load_metric("mean_iou", num_classes=3)


def test_an_option_of_compute_lasts_one_call():
    metric = load_metric("topk_accuracy", k=1)
    assert "top2_accuracy" in metric.compute(**HITS, k=2)
    assert metric.compute(**HITS) == {"top1_accuracy": 1.0, "n": 2, "tied": 0}


def test_an_error_loses_nothing_and_adds_nothing():
    metric = load_metric("topk_accuracy")
    metric.add_batch(**HITS)
    with pytest.raises(ValueError, match=r"scores of 3 classes.*scores of 2 classes"):
        metric.add_batch(predictions=[[1, 0]], references=[0])
    with pytest.raises(ValueError, match="options go to"):
        metric.add_batch(**MISSES, k=1)
    with pytest.raises(ValueError, match=r"`k`.*is kept"):
        metric.compute(**MISSES, k=0)
    assert metric.compute(k=1) == {"top1_accuracy": 1.0, "n": 2, "tied": 0}
    metric.add_batch(**HITS)
    metric.reset()
    with pytest.raises(ValueError, match="nothing to score"):
        metric.compute()


def test_two_jobs_share_a_cache_folder(tmp_path):
    def job(batch):
        metric = load_metric("topk_accuracy", cache_dir=str(tmp_path))
        return {metric.add_batch(**batch) or metric.compute()["top1_accuracy"] for _ in range(50)}

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(job, [HITS, MISSES])) == [{1.0}, {0.0}]


def test_combined_modules_keep_their_own_options():
    both = evaluate.combine([load_metric("topk_accuracy", k=1), load_metric("topk_accuracy", k=2)])
    both.add_batch(**MISSES)
    both.add(prediction=[1, 0, 0], reference=0)
    result = both.compute(predictions=[[1, 0, 0]], references=[0])
    assert (result["top1_accuracy"], result["top2_accuracy"], result["topk_accuracy_0_n"]) == (0.5, 1.0, 4)


SWAPPED_IDS = {"image_ids": [0, 1], "text_ids": [1, 0]}


@pytest.mark.parametrize("ids, expected", [({}, 1.0), (SWAPPED_IDS, 0.0)])
@pytest.mark.parametrize("names", [["logits"], ["predictions"], ["image_embeddings", "text_embeddings"]])
def test_every_input_form_passes_through_combine(names, ids, expected, passed_on):
    combined, inputs = evaluate.combine(["cmc/clip_diagonal_accuracy"]), {**dict.fromkeys(names, np.eye(2)), **ids}
    assert combined.compute(**inputs)["clip_diagonal_accuracy"] == expected
    combined.add_batch(**inputs)
    assert combined.compute()["clip_diagonal_accuracy"] == expected
    if len(names) == 2:
        for row in range(2):
            combined.add(**{name: values[row] for name, values in inputs.items()})
        assert combined.compute()["clip_diagonal_accuracy"] == expected


def test_different_modules_combine(passed_on):
    combined = evaluate.combine(["cmc/clip_diagonal_accuracy", "cmc/topk_accuracy"])
    combined.add_batch(predictions=[[1, 0], [1, 0.5]], references=[0, 1])
    result = combined.compute()
    assert result["clip_diagonal_accuracy"] == result["top1_accuracy"] == 0.5
    masks = evaluate.combine([load_metric("mean_iou", num_labels=2)])
    masks.add(prediction=[[0, 1]], reference=[[0, 0]])
    assert masks.compute()["mean_iou"] == 0.25


def on_processes(count, work, name, folder, **options):
    def run(process):
        return work(process, load_metric(name, num_process=count, process_id=process, cache_dir=str(folder), **options))

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


RANDOM = np.random.default_rng(0)
WHOLE_SETS = {
    "topk_accuracy": ({"predictions": RANDOM.random((9, 7)), "references": RANDOM.integers(0, 7, 9)}, {}),
    "mean_iou": (
        {"predictions": RANDOM.integers(0, 3, (9, 4, 4)), "references": RANDOM.integers(0, 3, (9, 4, 4))},
        {"num_labels": 3, "per_image": True},
    ),
    "clip_diagonal_accuracy": (
        {"image_embeddings": RANDOM.random((9, 3)), "text_embeddings": RANDOM.random((9, 3))}
        | dict.fromkeys(["image_ids", "text_ids"], np.array(list("aabcdefgh"))),
        {"k": (2, 4)},
    ),
}


@pytest.mark.parametrize("name", SCORERS)
def test_processes_together_score_as_one(name, tmp_path):
    inputs, options = WHOLE_SETS[name]

    def work(process, metric):
        if process < 2:  # the last has nothing to add
            metric.add_batch(**{key: np.split(values, [4])[process] for key, values in inputs.items()})
        return metric.compute(**options)

    first, *others = on_processes(3, work, name, tmp_path, timeout=20)
    np.testing.assert_equal(first, load_metric(name).compute(**inputs, **options))
    assert others == [None, None]


def test_rounds_and_dead_jobs_do_not_mix(tmp_path):
    folder = Path(load_metric("topk_accuracy", cache_dir=str(tmp_path)).data_dir)
    (folder / "default_experiment-2.request").write_text("dead")

    def work(process, metric):
        time.sleep(0.1 * (process == 0))
        return [metric.compute(**batch) for batch in [HITS, MISSES] * 3]

    results = on_processes(2, work, "topk_accuracy", tmp_path, timeout=20, k=1)[0]
    assert [(result["top1_accuracy"], result["n"]) for result in results] == [(1, 4), (0, 4)] * 3
    assert {path.suffix for path in folder.iterdir()} <= {".lock"}


@pytest.mark.parametrize("process", [0, 1])
def test_a_missing_process_is_an_error(process, tmp_path):
    metric = load_metric("topk_accuracy", num_process=2, process_id=process, cache_dir=str(tmp_path), timeout=0.05)
    with pytest.raises(ValueError, match=f"for process {1 - process}"):
        metric.compute(**HITS)


def test_two_distributed_jobs_need_their_own_experiment_ids(tmp_path):
    first, second = (load_metric("topk_accuracy", num_process=2, cache_dir=str(tmp_path)) for _ in range(2))
    first.add_batch(**HITS)
    with pytest.raises(ValueError, match="own `experiment_id`"):
        second.add_batch(**MISSES)
    first.reset()


def test_a_module_survives_pickling():
    metric = load_metric("topk_accuracy", k=1)
    metric.add_batch(**HITS)
    assert pickle.loads(pickle.dumps(metric)).compute(**MISSES)["top1_accuracy"] == 0.5
