"""The named endpoints, the limits, and several visitors at once."""

import io
import json
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from PIL import Image
from sklearn.metrics import top_k_accuracy_score

from cmc_eval import compare, probe
from tests.report.made_up_runs import made_up_run, two_runs
from tests.space.uploads import class_zip, npy, png, zip_of, zipped_run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def connect(space, tmp_path_factory):
    clients = []

    def connect():
        folder = tmp_path_factory.mktemp("downloads")
        clients.append(Client(space.url, verbose=False, analytics_enabled=False, download_files=folder))

        def call(endpoint, *arguments, client=clients[-1], **options):
            return client.predict(*map(as_upload, arguments), api_name=f"/{endpoint}", **options)

        call.client = clients[-1]
        return call

    yield connect
    for client in clients:
        client.close()


@pytest.fixture(scope="module")
def call(connect):
    return connect()


def as_upload(value):
    if isinstance(value, list):
        return [handle_file(each) for each in value]
    return handle_file(value) if isinstance(value, Path) else value


def test_the_endpoints_and_their_arguments(call):
    endpoints = call.client.view_api(return_format="dict")["named_endpoints"]
    typed = ["typed_predictions", "typed_references"]
    assert {name: [each["parameter_name"] for each in about["parameters"]] for name, about in endpoints.items()} == {
        "/score_clip_diagonal_accuracy": [
            "predictions",
            "text_embeddings",
            "k",
            "typed_predictions",
            "image_ids",
            "text_ids",
        ],
        "/score_topk_accuracy": ["predictions", "references", "k", *typed, "class_names"],
        "/score_mean_iou": ["predictions", "references", "num_labels", "ignore_index", *typed],
        "/match": ["images", "captions", "encoder"],
        "/probe": [
            "dataset",
            "encoder",
            "image_size",
            "target",
            "num_labels",
            "ignore_index",
            "depth_scale",
            "columns",
            "layout",
            "bands",
            "value_range",
            "bags",
            "folds",
            "audit",
        ],
        "/views": ["image"],
        "/compare": ["runs"],
        "/leaderboard": ["benchmark", "task"],
    }


def test_the_endpoints_give_the_librarys_numbers(call, tmp_path):
    masks = npy(tmp_path / "masks.npy", [[[0, 1]]])
    assert call("score_mean_iou", masks, masks, num_labels=3)["per_category_iou"] == [1, 1, None]
    assert call("score_mean_iou", masks, masks, num_labels=3, ignore_index=0)["mean_iou"] == 0.5
    logits = [[0.2, 0.9, 0.5, 0.1], [0.6, 0.3, 0.4, -np.inf]]
    np.savez(tmp_path / "ids.npz", logits=logits, image_ids=[0, 1], text_ids=[0, 0, 1, 1])
    assert call("score_clip_diagonal_accuracy", tmp_path / "ids.npz", k="2")["image_to_text_recall_at_2"] == 1
    runs = two_runs(50, 9, 1, 10)
    numbers, _ = call("compare", [zipped_run(run, tmp_path / run.encoder["id"]) for run in runs])
    assert numbers == json.loads(compare(runs).render("json"))
    listed = call("leaderboard", "zoo version 1", "Dogs")["runs"]
    assert {run["name"]: run["scores"]["top1_accuracy"]["value"] for run in listed} == {"strong": 0.8, "weak": 0.5}


def test_eight_visitors_at_once_get_their_own_answers_and_leave_nothing(connect, space, tmp_path):
    def visit(number, call):
        folder, rng = tmp_path / str(number), np.random.default_rng(number)
        folder.mkdir()
        scores, labels = rng.normal(size=(100 + number, 6)), np.arange(100 + number) % 6
        files = npy(folder / "scores.npy", scores), npy(folder / "labels.npy", labels)
        with pytest.raises(AppError, match=r"^labels\.npy has"):
            call("score_topk_accuracy", files[1], npy(folder / "short.npy", labels[:9]))
        answer = call("score_topk_accuracy", *files, k="2")
        assert (answer["n"], answer["top2_accuracy"]) == (100 + number, top_k_accuracy_score(labels, scores, k=2))
        return call("probe", class_zip(folder / "mine.zip", [f"cat{number}", "dog"], number), space.encoder, 64)

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(visit, range(8), [connect() for _ in range(8)]))
    for number, (record, download) in enumerate(answers):
        assert record["details"]["class_names"] == [f"cat{number}", "dog"]
        assert json.loads(zipfile.ZipFile(download).read("result.json")) == record
    assert answers[7][0]["layers"] == probe(space.encoder, tmp_path / "7/mine.zip", layers="all", image_size=64).layers
    assert not list(space.scratch.glob("cmc-space-*"))


def huge_png():
    buffer = io.BytesIO()
    Image.new("1", (5001, 5000)).save(buffer, "PNG")
    return buffer.getvalue()


def written(path, content):
    path.write_bytes(content)
    return path


def test_each_limit_and_bad_upload_is_refused_and_the_app_goes_on(call, space, tmp_path):
    def refused(message, *request):
        with pytest.raises(AppError, match=message) as caught:
            call(*request)
        assert str(space.scratch.parent) not in str(caught.value)

    def probe_refuses(message, members):
        refused(message, "probe", zip_of(tmp_path / "a.zip", members), space.encoder, 64)

    dot, big = png([[0]]), written(tmp_path / "big.png", huge_png())
    small = written(tmp_path / "small.png", dot)
    probe_refuses("limit of 300,000,000 bytes", {"a/a.png": bytes(300_000_001)})
    probe_refuses("limit of 2,000 files", {f"a/{number}.png": b"" for number in range(2001)})
    probe_refuses("40,000 hidden files", {f".a/{number}.png": b"" for number in range(40_001)})
    probe_refuses("outside its folder", {"../a.png": dot})
    probe_refuses("a/b/big.png is over the limit of 25,000,000 pixels", {"b/big.png": huge_png()})
    probe_refuses("up to 100 classes", {f"{number}/a.png": dot for number in range(101)})
    probe_refuses("run cmc-eval locally", {"a/clip.mp4": b"video"})
    probe_refuses("Cannot decode a/b/&lt;b&gt;.png", {"b/<b>.png": b"text"})
    refused("not a zip", "probe", small, space.encoder, 64)
    refused("25,000,000 pixels", "views", big)
    refused("25,000,000 pixels", "score_mean_iou", big, big, 2)
    refused("up to 1,000 classes", "score_mean_iou", small, small, 10**9)
    refused("up to 12 images", "match", [small] * 13, "a\n" * 13, space.clip)
    refused("up to 500 characters", "match", [small] * 2, "a\n" + "b" * 501, space.clip)
    refused("Images 1 and 2 are the same", "match", [small] * 2, "a\nb", space.clip)
    rows = npy(tmp_path / "rows.npy", np.ones((5001, 2)))
    refused("25,000,000 similarities", "score_clip_diagonal_accuracy", rows, rows)
    np.savez_compressed(tmp_path / "wide.npz", scores=np.zeros((5001, 5000), np.int8), label=np.zeros(5001, int))
    refused("25,000,000 scores", "score_topk_accuracy", tmp_path / "wide.npz")
    refused("save it as one of", "score_topk_accuracy", written(tmp_path / "a.pkl", pickle.dumps([1])), rows)
    refused("objects.npy", "score_topk_accuracy", npy(tmp_path / "objects.npy", np.array([{}])), rows)
    refused("up to 8 runs", "compare", [small] * 9)
    refused("small.png is no cmc-eval record", "compare", [small])
    refused("100,000 test items", "compare", [zipped_run(made_up_run("a", [1] * 100_001), tmp_path / "long")])
    with pytest.raises(AppError, match="not in the list of choices"):
        call("probe", small, "someone/else", 64)
    with (tmp_path / "heavy.npy").open("wb") as heavy:
        heavy.truncate((150 << 20) + 1)
    with pytest.raises(ValueError, match="exceeds the maximum file size"):
        call("views", tmp_path / "heavy.npy")
    assert call("views", small)[0]["Lab"]["L"]["mean"] == pytest.approx(-1)
    assert not list(space.scratch.glob("cmc-space-*"))


def test_the_released_endpoints_keep_their_names_and_parameters(call):
    released = json.loads((Path(__file__).parents[1] / "released" / "endpoints.json").read_text())
    named = call.client.view_api(return_format="dict")["named_endpoints"]
    for endpoint, (parameters, returns) in released.items():
        found = named[endpoint]["parameters"]
        assert [each["parameter_name"] for each in found[: len(parameters)]] == parameters
        assert all(each["parameter_has_default"] for each in found[len(parameters) :])
        assert [each["component"] for each in named[endpoint]["returns"]] == returns
