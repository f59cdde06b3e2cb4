"""The suite.yaml of a run or a suite makes it again, anywhere, and of the same data and weights alone."""

import re
import shutil
from pathlib import Path

import pytest
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.linear_model import RidgeClassifier

import cmc_eval
from cmc_eval import Result
from cmc_eval.core.typed_paths import TypedPath
from tests.image_text_models import save_model
from tests.suites.conftest import other_tints
from tests.tiny import save_tiny_vit, tinted_data, write_class_folders

SUITE = """
encoders:
  - {encoder: vit, name: "Zeta, ours", pooling: mean}
  - random:vit
datasets:
  - {dataset: tints, name: Tints, seeds: 2, test_sets: {Shifted-A: shifted}}
  - {dataset: shifted, name: Another, shots: 3, l2: 1}
options: {batch_size: 8}
"""


def record_of(folder):
    """All of a record that does not say where or when it was made."""
    record = Result.load(folder).to_dict()
    del record["timings"], record["encoder"]["id"]
    return record


def tables_in(folder):
    return {path.name: path.read_text() for path in Path(folder).glob("*.*") if path.stem in ("table", "comparison")}


@pytest.fixture
def finished(lab, command):
    write_class_folders(lab / "shifted", other_tints())
    Path("mine.yaml").write_text(SUITE)
    assert command("suite mine.yaml --out runs/first --intervals")[0] == 0
    return Path("runs/first")


def test_a_suite_copied_elsewhere_gives_the_same_tables_from_an_empty_cache(finished, command, tmp_path, monkeypatch):
    text = (finished / "suite.yaml").read_text()
    assert str(tmp_path) not in text and "batch_size" not in text
    expected = tables_in(finished)
    shutil.move(tmp_path / "lab", tmp_path / "elsewhere")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CMC_EVAL_CACHE", str(tmp_path / "empty"))
    assert command("suite elsewhere/runs/first/suite.yaml --out again --intervals")[0] == 0
    assert tables_in("again") == expected and len(expected) == 8


def test_a_table_rebuilt_from_folders_keeps_names_and_order(finished, command):
    expected = (finished / "table.md").read_text()
    assert re.search(r"(?s)Tints .*Tints to Shifted-A .*Another.*Zeta, ours.*random vit", expected)
    for runs in (sorted(finished.glob("*/*/")), [finished]):
        assert command("compare --intervals --format markdown", *runs)[1] == expected

    Path("mine.yaml").write_text(
        SUITE.replace("  - random:vit\n", "").replace("encoders:", "encoders:\n  - random:vit")
    )
    code, printed = command("suite mine.yaml --out runs/first")
    assert code == 0 and printed.count("finished earlier") == 4
    assert re.search(r"(?s)random vit.*Zeta, ours", cmc_eval.compare([finished]).paper_table().render("markdown"))


@pytest.mark.parametrize(
    "options",
    [
        {"layers": ["block1", "last"], "l2": 1e-05, "image_size": 16, "seed": 3, "mean": [0.4, 0.5, 0.6]},
        {"protocol": "ridge", "fractions": [0.5], "select": "mean_per_class_accuracy", "class_weight": "balanced"},
        {"folds": 3, "protocol": "knn", "columns": {"group": "none"}, "main_score": "macro_f1", "bands": "2,1,0"},
        {"protocol": "mieb-cluster", "model_args": {"layer_norm_eps": 0.1}, "storage": "fp16"},
        {"group_pattern": re.compile(r"/(\d+)\.PNG$", re.IGNORECASE), "l2": 1, "precision": "bf16"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_run_is_made_again_with_all_its_options(lab, options):
    cmc_eval.probe("vit", "tints", out="runs/one", cache_dir=lab / "secret", **options)
    assert "secret" not in Path("runs/one/suite.yaml").read_text()
    [again] = cmc_eval.suite("runs/one/suite.yaml", out="again").runs.values()
    assert record_of(again.folder) == record_of("runs/one")


def test_prompts_travel_as_they_were_read(lab):
    save_model(lab / "clip", "clip")
    Path("names.txt").write_text("no\n${HOME}, or \u201cso\u201d\ncaf\u00e9: #1\n", encoding="utf-8")
    first = cmc_eval.retrieve("clip", "tints", class_names="names.txt", templates="null {}", out="one")
    Path("names.txt").unlink()
    [again] = cmc_eval.suite("one", out="again").runs.values()
    assert again.details["prompt_names"] == first.details["prompt_names"]
    assert record_of(again.folder) == record_of("one")


def test_precomputed_features_are_fixed_too(lab):
    cmc_eval.extract("vit", "tints", out="features")
    cmc_eval.probe("precomputed", "features", l2=1, out="one")
    [again] = cmc_eval.suite("one", out="again").runs.values()
    assert record_of(again.folder) == record_of("one")
    cmc_eval.extract("vit", "tints", pooling="mean", out="others")
    [cause] = cmc_eval.suite("one", out="again", data={"tints": "others"}).failures.values()
    assert "has other features than the suite file fixes" in cause


def change_a_pixel():
    picture = Image.open("tints/test/red/0.png")
    picture.putpixel((0, 0), (1, 2, 3))
    picture.save("tints/test/red/0.png")


def change_the_weights():
    save_file({key: 2 * value for key, value in load_file("vit/model.safetensors").items()}, "vit/model.safetensors")


def change_the_preprocessing():
    config = Path("vit/preprocessor_config.json")
    config.write_text(config.read_text().replace("0.5", "0.25"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (change_a_pixel, "test has other images"),
        (lambda: Path("tints/test/red/0.png").unlink(), "test has 14 items, not 15"),
        (lambda: Path("tints/test/red/0.png").rename("tints/test/red/99.png"), "test has the same images in another"),
        (lambda: shutil.copytree("tints/test", "tints/val"), "it has a validation split too"),
        (lambda: shutil.rmtree("tints"), "tints does not exist"),
        (change_the_weights, "has other weights than the suite file fixes"),
        (change_the_preprocessing, "has other preprocessing"),
    ],
)
def test_other_data_or_weights_are_refused(lab, command, change, message):
    cmc_eval.probe("vit", "tints", l2=1, out="one")
    change()
    code, printed = command("suite one/suite.yaml --out again")
    assert code == 1 and message in printed and not list(Path("again").glob("*/*/result.json"))


def test_data_that_has_moved_is_given_by_name(lab, command):
    first = cmc_eval.probe("vit", "tints", l2=1, out="one")
    Path("tints").rename("moved")
    assert command("suite one --out again --data tints=moved")[0] == 0
    assert Result.load("again/tints/vit").scores == first.scores
    assert command("suite again --out third")[0] == 0


def test_only_what_was_typed_is_written(lab, tmp_path, monkeypatch, command):
    monkeypatch.setenv("DATA", str(lab))
    Path("mine.yaml").write_text("encoders: vit\ndatasets: ${DATA}/tints\noptions: {l2: 1}")
    assert command("suite mine.yaml --out", tmp_path / "far")[0] == 0
    for file in (tmp_path / "far/suite.yaml", tmp_path / "far/tints/vit/suite.yaml"):
        assert "lab" not in file.read_text().replace("label", "")
        assert "${DATA}/tints" in file.read_text() and "${PWD}/vit" in file.read_text()
        assert command("suite --dry-run --out again", file)[0] == 0


def test_a_way_through_a_link_leads_to_the_same_place(lab, tmp_path):
    (tmp_path / "disk/deep").mkdir(parents=True)
    Path("runs").symlink_to(tmp_path / "disk/deep")
    assert TypedPath.from_argument("tints").written_for(Path("runs/one")) == "${PWD}/tints"
    assert TypedPath.from_argument("runs/x").written_for(Path("out")) == "../runs/x"
    assert TypedPath.from_argument("../lab/${A}").written_for(Path()) == "./$${A}"


def test_a_python_object_leaves_a_variable(lab, monkeypatch):
    encoder = cmc_eval.FrozenEncoder.from_pretrained("vit")
    cmc_eval.probe(encoder, tinted_data(), protocol=RidgeClassifier(), out="estimator")
    assert Path("estimator/suite.yaml").read_text().count("# Set the variable") == 3

    first = cmc_eval.probe(encoder, "tints", l2=1, out="one")
    with pytest.raises(cmc_eval.InputError, match="ENCODER is not set"):
        cmc_eval.suite("one", out="again")
    monkeypatch.setenv("ENCODER", str(lab / "vit"))
    assert [run.scores for run in cmc_eval.suite("one", out="again").runs.values()] == [first.scores]


def test_the_users_own_file_of_that_name_stays(lab, command):
    mine = "encoders: vit\ndatasets: {dataset: tints, name: data}\noptions: {l2: 1}"
    Path("suite.yaml").write_text(mine)
    for _ in range(2):
        assert command("suite suite.yaml --out .")[0] == 0
    assert sorted(path.name for path in lab.glob("suite*")) == ["suite.2.yaml", "suite.yaml"]
    assert Path("suite.yaml").read_text() == mine

    cmc_eval.probe("vit", "tints", l2=1, out="one")
    edited = Path("one/suite.yaml").read_text() + "# mine\n"
    Path("one/suite.yaml").write_text(edited)
    cmc_eval.probe("vit", "tints", l2=2, out="one")
    assert Path("one/suite.yaml").read_text() == edited and "l2: 2" in Path("one/suite.2.yaml").read_text()


def test_run_again_in_its_own_folder_it_finds_its_runs_and_keeps_its_file(lab, command):
    save_tiny_vit(lab / "other")
    Path("mine.yaml").write_text("encoders: [vit, other]\ndatasets: tints\noptions: {l2: 1}")
    command("suite mine.yaml --out out")
    text = Path("out/suite.yaml").read_text()
    assert command("suite out/suite.yaml --out out")[1].count("finished earlier") == 2
    assert command("suite out/suite.yaml --out out --encoder vit")[0] == 0
    assert Path("out/suite.yaml").read_text() == text


def test_a_suite_says_once_what_it_finds_in_a_dataset(lab, command):
    Path("two.yaml").write_text("encoders: [vit, 'random:vit']\ndatasets: [loose]")
    write_class_folders(lab / "loose", {"": tinted_data(60, 3)["train"]})
    code, printed = command("suite two.yaml --out runs/two")
    assert (code, printed.count("no split found")) == (0, 1)
