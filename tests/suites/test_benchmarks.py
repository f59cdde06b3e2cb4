"""Benchmarks: making one, running it, what it refuses, and what `compare` says of its runs."""

import json
import shutil
from pathlib import Path

import datasets
import numpy as np
import pytest
import yaml
from PIL import Image
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import normalized_mutual_info_score

import cmc_eval
from cmc_eval import InputError, Result
from cmc_eval.data.sources.official import ucf101
from cmc_eval.suites.catalog import load_suite
from tests.image_text_models import save_model
from tests.suites.conftest import other_tints
from tests.tiny import tinted_data, write_class_folders


@pytest.fixture
def ours(lab, command):
    """A benchmark of two tasks, made from a finished suite."""
    write_class_folders(lab / "faint", other_tints())
    Path("mine.yaml").write_text("encoders: vit\ndatasets: [tints, {dataset: faint, shots: 2}]\noptions: {l2: 1}")
    assert command("suite mine.yaml --out first")[0] == 0
    assert command("make-benchmark first --name hues --version 1.10 --out hues.yaml")[0] == 0
    return Path("hues.yaml")


def edited(file, name, change):
    content = yaml.safe_load(file.read_text())
    change(content)
    Path(name).write_text(yaml.safe_dump(content))
    return name


def test_a_finished_suite_becomes_a_benchmark_that_gives_its_scores(ours, command):
    assert "encoders" not in yaml.safe_load(ours.read_text())
    code, printed = command("suite hues.yaml --encoder vit --encoder random:vit --out out")
    assert code == 0 and "Comparable under hues version 1.10, on tints, faint: vit, random vit." in printed
    for task in ("tints", "faint"):
        result = Result.load(f"out/{task}/vit")
        assert result.scores == Result.load(f"first/{task}/vit").scores
        assert (result.benchmark["name"], result.benchmark["version"], result.benchmark["task"]) == (
            "hues",
            "1.10",
            task,
        )
    assert "on the benchmark hues version 1.10" in Path("out/table.md").read_text()
    for file in ("out/suite.yaml", "out/faint/vit/suite.yaml"):
        again = cmc_eval.suite(file, out="again", only="faint").runs["faint", "vit"]
        assert again.benchmark == result.benchmark and again.scores == result.scores


@pytest.mark.parametrize("flags", ["--image-size 16", "--seed 1", "--protocol knn", "--layers all", "--overlap drop"])
def test_an_option_that_would_change_the_protocol_is_refused(lab, command, flags):
    code, printed = command(f"suite mieb --encoder vit --out out {flags}")
    assert code == 2 and f"{flags.split()[0]} would change the protocol of mieb version 1" in printed
    assert not Path("out").exists()


def test_a_copy_counts_by_its_pixels_and_one_that_differs_fails_alone(ours, command):
    shutil.copytree("tints", "bitmaps")
    for file in list(Path("bitmaps").rglob("*.png")):
        Image.open(file).save(file.with_suffix(".bmp"))
        file.unlink()
    shutil.copytree("faint", "swapped")
    for first, second in (("red", "x"), ("blue", "red"), ("x", "blue")):
        Path("swapped/train", first).rename(Path("swapped/train", second))
    code, printed = command("suite hues.yaml --encoder vit --out out --data tints=bitmaps --data FAINT=swapped")
    assert code == 1 and "1 of 2 runs finished" in printed
    assert "vit on faint failed: swapped is not the data that hues version 1.10 fixes: train has" in printed

    other = cmc_eval.suite(ours, "random:vit", out="other", only=["tints"]).runs["tints", "random vit"]
    comparison = cmc_eval.compare(["out/tints/vit", other])
    assert [pair.differing_settings for pair in comparison.pairs] == [()]
    assert comparison.notes[0] == "Comparable under hues version 1.10, on tints: vit, random vit."


def test_data_that_is_not_there_fails_its_task_alone(ours):
    shutil.rmtree("faint")
    result = cmc_eval.suite(ours, "vit", out="out")
    assert list(result.runs) == [("tints", "vit")] and "--data faint=PATH" in result.failures["faint", "vit"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda content: content.update(version=2), "it is of hues version 2, not hues version 1.10"),
        (lambda content: content["tasks"][0].update(l2=2), "have one name and version, but differ in l2"),
    ],
)
def test_compare_says_why_runs_are_not_comparable(ours, change, reason):
    [reference] = cmc_eval.suite(ours, "vit", out="out", only="tints").runs.values()
    [other] = cmc_eval.suite(edited(ours, "new.yaml", change), "random:vit", out="new", only="tints").runs.values()
    comparison = cmc_eval.compare({"A": reference, "B": other, "C": "first/tints/vit"})
    for notes in (comparison.notes, comparison.paper_table().notes):
        assert notes[0].startswith("On tints, B is not comparable with A") and reason in notes[0]
        assert "C is not comparable with A: it was run outside hues version 1.10" in notes[1]


def test_a_copy_that_cannot_be_checked_has_a_caveat(lab):
    task = {"name": "Tints", "dataset": "ada/tints", "dataset_revision": "a" * 40, "sizes": {"test": 15}, "l2": 1}
    Path("hub.yaml").write_text(json.dumps({"name": "hues", "version": 1, "tasks": [task]}))
    [result] = cmc_eval.suite("hub.yaml", "vit", out="out", data={"Tints": "tints"}).runs.values()
    assert "unverified_copy" in [finding.code for finding in result.caveats]
    [again] = cmc_eval.suite("out", out="again").runs.values()
    assert (again.benchmark, again.findings) == (result.benchmark, result.findings)


def test_a_benchmark_keeps_the_overlap_of_its_split(lab):
    shutil.copy("tints/test/red/0.png", "tints/train/red/copy.png")
    Path("hues.yaml").write_text("name: hues\nversion: 1\ntasks: tints\noptions: {l2: 1}")
    [result] = cmc_eval.suite("hues.yaml", "vit", out="out").runs.values()
    assert result.dataset["overlap"]["rule"] == "keep" and result.details["without_overlap"]["size"] == 14


def test_two_tasks_on_one_dataset_are_apart_and_text_is_asked_only_of_those_that_read_it(lab):
    save_model(lab / "clip", "clip")
    tasks = "[{dataset: tints, name: Linear, l2: 1}, {dataset: tints, name: Zero, protocol: zero-shot}]"
    Path("hues.yaml").write_text(f"name: hues\nversion: 1\ntasks: {tasks}")
    result = cmc_eval.suite("hues.yaml", ["vit", "clip"], out="out")
    assert list(result.runs) == [("Linear", "vit"), ("Linear", "clip"), ("Zero", "clip")] and not result.failures
    assert "vit has no text tower, so it is not run on Zero." in result.comparison.notes
    assert [(pair.first, pair.second, pair.dataset) for pair in result.comparison.pairs] == [("vit", "clip", "Linear")]
    table = json.loads(result.table.render("json"))
    assert table["rows"] == ["vit", "clip"] and [column["title"] for column in table["columns"]] == ["Linear", "Zero"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: hues\ntasks: tints", "line 1: a benchmark has a name and a version"),
        ("name: a\nversion: 1\ntasks: [{dataset: tints, weights: vit}]", "weights belongs to an encoder"),
        ("name: a\nversion: 1\ntasks: [{dataset: ada/x, revision: abc}]", "Write `dataset_revision`"),
        ("name: a\nversion: 1\ntasks: tints\noptions: {templates: 'a {}'}", "probe, which has no templates"),
        ("name: a\nversion: 1\ntasks: [{dataset: tints, fingerprints: {test: {image: no}}}]", "no fingerprint"),
        ("name: a\nversion: 1\ntasks: [{dataset: tints, published: [{encoder: a}]}]", "has no revision"),
        ("name: a\nversion: 1\ntasks: tints\nencoders: [{encoder: vit, pooling: mean}]", "line 4: --pooling would"),
        ("name: MIEB\nversion: 1\ntasks: [{dataset: tints, name: MNIST}]", "MNIST is not as MIEB version 1 defines"),
    ],
)
def test_a_fault_in_a_benchmark_is_named(lab, text, message):
    Path("hues.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_suite("hues.yaml")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("suite meib --encoder vit --out out", "Did you mean 'mieb'"),
        ("suite mieb --out out", "Give --encoder"),
        ("suite mieb --encoder vit", "and --out"),
        ("suite mieb --encoder vit --out out --only CIFAR-10", "Did you mean 'CIFAR10'"),
        ("suite mieb --encoder vit --out out --only DTD --data MNIST=tints", "which --only leaves out"),
        ("suite mieb --encoder vit --encoder other --out out --revision main", "describes one encoder"),
        ("suite mieb --encoder vit --encoder vit --out out", "Two encoders are called"),
        ("make-benchmark mieb --name mine --version 1 --out mine.yaml", "lists no encoders"),
    ],
)
def test_a_fault_in_the_command_is_named(lab, command, line, message):
    code, printed = command(line)
    assert code == 2 and message in printed


def test_a_benchmark_has_one_protocol_for_all_encoders(lab):
    Path("mine.yaml").write_text("encoders: [vit, {encoder: vit, name: mean, pooling: mean}]\ndatasets: tints")
    with pytest.raises(InputError, match="vit and mean differ in pooling"):
        cmc_eval.make_benchmark("mine.yaml", name="hues", version=1, out="hues.yaml")


def test_the_built_in_benchmarks(command):
    assert [line.split() for line in command("suite --list")[1].splitlines()[1:3]] == [
        ["cmc", "1", "5"],
        ["mieb", "1", "49"],
    ]
    assert "CIFAR10Clustering" in command("suite mieb --list")[1]
    cmc = {task.source: task for task in load_suite("cmc").datasets}
    assert cmc.keys() == {"stl10", "imagenet", "ucf101", "hmdb51", "nyu_depth_v2"}
    assert list(cmc["ucf101"].pins.sizes.values()) == [size for sizes in ucf101._SIZES.values() for size in sizes]
    mieb = {task.name: task for task in load_suite("mieb").datasets}
    assert all(
        len(task.options["dataset_revision"]) == 40 and task.pins.sizes and not task.fault for task in mieb.values()
    )
    assert len(mieb["Imagenet1kZeroShot"].options["class_names"]) == 1000


def test_a_partial_copy_is_no_task_of_cmc(lab, real_data):
    copies = {"STL10": real_data / "stl10_excerpt", "UCF101": real_data / "ucf101"}
    result = cmc_eval.suite("cmc", "vit", out="out", only=list(copies), data=copies)
    assert not result.runs and all("is not the official one" in cause for cause in result.failures.values())


@pytest.mark.slow
def test_mieb_knows_mnist_by_its_fingerprint(lab, real_data):
    copies = {"MNIST": real_data / "mnist", "MNISTZeroShot": real_data / "mnist", "STL10": real_data / "stl10_parquet"}
    save_model(lab / "clip", "clip")
    result = cmc_eval.suite("mieb", "clip", out="out", only=list(copies), data=copies)
    assert list(result.runs) == [("MNIST", "clip"), ("MNISTZeroShot", "clip")]
    assert all(run.benchmark["content"] for run in result.runs.values())
    assert "test has 4,000 items, not 8,000" in result.failures["STL10", "clip"]


def test_miebs_clustering_is_one_start_on_unscaled_features(lab):
    rng = np.random.default_rng(0)
    labels = rng.integers(6, size=1200)
    features = (rng.normal(size=(6, 8))[labels] + rng.normal(size=(1200, 8))).astype(np.float32)
    Path("arrays/test").mkdir(parents=True)
    np.save("arrays/test/last.npy", features)
    np.save("arrays/test/labels.npy", labels)
    clusters = MiniBatchKMeans(6, batch_size=500, n_init="auto", random_state=42).fit(features).labels_
    result = cmc_eval.probe("precomputed", "arrays", protocol="mieb-cluster")
    assert result.scores["nmi"] == pytest.approx(normalized_mutual_info_score(labels, clusters))


def test_the_main_score_leads_and_chooses(lab):
    result = cmc_eval.probe("vit", "tints", main_score="macro_f1", layers="all")
    chosen = cmc_eval.probe("vit", "tints", select="macro_f1", layers="all")
    assert next(iter(result.scores)) == "macro_f1" and result.scores == chosen.scores
    assert list(cmc_eval.compare([result]).kinds) == ["macro_f1"]
    with pytest.raises(InputError, match="--main-score ece needs probabilities"):
        cmc_eval.probe("vit", "tints", main_score="ece", protocol="ridge")


def test_class_names_can_be_prompted_as_they_are_stored(lab):
    save_model(lab / "clip", "clip")
    data = tinted_data().cast_column("label", datasets.ClassLabel(names=["sea_lion", "/c/church/outdoor", "7"]))
    assert cmc_eval.retrieve("clip", data).details["prompt_names"] == ["sea lion", "church outdoor", "7"]
    assert (
        cmc_eval.retrieve("clip", data, raw_names=True).details["prompt_names"] == data["test"].features["label"].names
    )
