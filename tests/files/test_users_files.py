"""No command replaces a file that it did not write."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from cmc_eval import InputError, Result, compare, probe
from cmc_eval.cli.main import main
from cmc_eval.cmc.pretraining.run_folder import refuse_used_folder
from cmc_eval.engine import entry
from cmc_eval.report.table_files import write_table
from tests.data.builders import files_in, write
from tests.tiny import tinted_data, tiny_encoder, write_class_folders

V1 = Path(__file__).parents[1] / "released" / "v1"
FORMATS = ("table", "markdown", "csv", "latex", "html", "json")
pytestmark = pytest.mark.usefixtures("undrawn_charts")


def run(*arguments):
    return main([*map(str, arguments)])


@pytest.mark.parametrize(
    "files",
    [
        {"report.html": "<h1>Mine</h1>"},
        {"result.json": '{"accuracy": 1}'},
        {"result.json": "accuracy: 1"},
        {"outcomes.npz": "mine"},
        {"probe/encoder/notes.txt": "mine"},
        {"sweep.json": (V1 / "sweep/sweep.json").read_text()},
    ],
    ids=lambda files: next(iter(files)),
)
def test_a_run_is_refused_before_its_work_and_when_it_is_saved(tmp_path, monkeypatch, files):
    before = files_in(write(tmp_path, files))
    monkeypatch.setattr(entry, "prepare_run", lambda *_: pytest.fail("the work began"))
    with pytest.raises(InputError, match="hoose another"):
        probe(tiny_encoder(), "digits", out=tmp_path)
    with pytest.raises(InputError, match="hoose another"):
        Result.load(V1 / "run").save(tmp_path)
    assert files_in(tmp_path) == before


def test_a_repeated_run_keeps_a_report_that_was_written_in(tmp_path):
    result = Result.load(V1 / "precomputed_run")
    replace(result, folder=None).save(tmp_path)
    edited = (tmp_path / "report.html").read_text().replace("</h1>", " (for Table 2)</h1>")
    (tmp_path / "report.html").write_text(edited)
    replace(result, folder=None).save(tmp_path)
    assert (tmp_path / "previous/1/report.html").read_text() == edited


@pytest.mark.parametrize("damage", [Path.unlink, lambda record: record.write_text('{"format_')])
def test_a_run_whose_record_is_gone_or_cut_short_can_be_made_again(tmp_path, damage):
    folder = shutil.copytree(V1 / "run", tmp_path / "run")
    damage(folder / "result.json")
    Result.load(V1 / "precomputed_run").save(folder)
    assert (folder / "previous/1/probe/model.safetensors").exists()


@pytest.fixture(scope="module")
def tables():
    """Each format of a comparison and of a paper's table."""
    comparison = compare([V1 / "run", V1 / "precomputed_run"])
    return [table.render(format) for table in (comparison, comparison.paper_table()) for format in FORMATS]


def test_a_table_of_ours_is_replaced_until_it_is_edited(tmp_path, tables):
    path = tmp_path / "table"
    for text in tables:
        write_table(path, text)
        assert files_in(tmp_path) == {"table": text.encode()}
        path.write_text(text + " ")
        with pytest.raises(InputError, match="was edited"):
            write_table(path, "new")
        assert files_in(tmp_path) == {"table": f"{text} ".encode()}
        path.write_text(text)


def test_a_table_from_another_machine_is_replaced_and_a_copy_kept(tmp_path, tables):
    for number, text in enumerate(tables):
        folder = write(tmp_path / str(number), {"table": text})
        write_table(folder / "table", "new")
        write_table(folder / "table", "newer")
        assert files_in(folder) == {"table": b"newer", "table.bak": text.encode()}


@pytest.mark.parametrize(
    "text",
    ["\\begin{tabular}{l}", "encoder,score\na,1", "{}", "", "% Needs \\usepackage{booktabs}.\n\\caption{Mine}"],
)
def test_the_users_own_table_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="is not as cmc-eval wrote it"):
        write_table(write(tmp_path, {"table.tex": text}) / "table.tex", "new")
    assert files_in(tmp_path) == {"table.tex": text.encode()}


def test_compare_leaves_the_users_file(tmp_path):
    out = write(tmp_path, {"table.tex": "mine"}) / "table.tex"
    assert run("compare", V1 / "run", "--out", out) == 2 and out.read_text() == "mine"


@pytest.fixture
def tints(tmp_path):
    return write_class_folders(tmp_path / "tints", tinted_data(3, 3))


def test_views_replace_only_their_own_pictures(tmp_path, tints):
    out = tmp_path / "views"
    assert run("views", V1 / "image.png", "--out", out) == run("views", tints / "test/red/0.png", "--out", out) == 0
    assert len(list(out.iterdir())) == 10
    for folder in (out, tmp_path / "mine"):
        before = files_in(write(folder, {"YDbDr-Dr.png": "mine"}))
        assert run("views", V1 / "image.png", "--out", folder) == 2 and files_in(folder) == before


def test_samples_do_not_replace_a_picture_of_the_users(tints):
    picture = tints / "test/red/0.png"
    before = picture.read_bytes()
    assert run("check-dataset", tints, "--samples", picture) == 2 and picture.read_bytes() == before


@pytest.mark.parametrize("name", ["README.md", "data/mine.parquet", "data/dev-00000-of-00001.parquet", "data/.notes"])
def test_an_export_that_the_user_added_to_is_not_replaced(tmp_path, tints, name):
    out = tmp_path / "export"
    assert run("export-dataset", tints, "--out", out) == 0
    with (out / name).open("a") as file:
        file.write("mine")
    before = files_in(out)
    assert run("export-dataset", tints, "--out", out) == 2 and files_in(out) == before


def test_an_export_from_another_machine_is_replaced_and_its_card_kept(tmp_path, tints):
    out = shutil.copytree(V1 / "export", tmp_path / "export")
    assert run("export-dataset", tints, "--out", out) == 0
    assert (tmp_path / "export.README.md.bak").read_bytes() == (V1 / "export/README.md").read_bytes()


@pytest.mark.parametrize(
    "files",
    [
        {"training_log.json": '{"loss": 1}'},
        {"checkpoint-1/model.safetensors": "mine"},
        {"checkpoint-1/config.json": json.dumps({"model_type": "vit"})},
        {"checkpoint-1/notes.txt": "mine", "model.safetensors": "mine"},
    ],
)
def test_pretraining_does_not_resume_into_another_programs_folder(tmp_path, files):
    with pytest.raises(InputError, match="not a pre-training run's"):
        refuse_used_folder(write(tmp_path, files), resume=True)
