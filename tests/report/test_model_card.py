import pytest
import yaml
from huggingface_hub import ModelCard

from cmc_eval import InputError
from cmc_eval.cli.main import main
from cmc_eval.report.model_card import model_card_data
from tests.report.made_up_runs import made_up_run

CARD = """---
license: mit
model-index:
- name: Mine
  results:
  - task: {type: image-classification}
    dataset: {name: Other, type: other}
    metrics:
    - {type: accuracy, value: 0.5}
---
# My model, née café
"""


def test_the_hub_library_reads_the_scores_back():
    run = made_up_run("ada/vit", [1, 1, 1, 0])
    run.dataset["partial"] = True
    data = ModelCard(f"---\n{model_card_data(run, dataset_id='ada/pets').to_yaml()}\n---\n").data
    [entry] = data.eval_results
    assert (data.model_name, entry.task_type, entry.dataset_type) == ("vit", "image-classification", "ada/pets")
    assert (entry.metric_type, entry.metric_value, entry.dataset_config) == ("accuracy", 0.75, "partial")
    assert entry.metric_config == "logreg, late, 96 x 96"


@pytest.mark.parametrize("text", [CARD, CARD.replace("\n", "\r\n"), "\ufeff" + CARD], ids=["lf", "crlf", "bom"])
def test_a_card_keeps_all_but_the_scores_that_are_replaced(text, tmp_path, capsys):
    card = tmp_path / "README.md"
    card.write_bytes(text.encode())
    for hits, protocol in (([1, 0], "logreg"), ([0, 0], "knn"), ([1, 1], "logreg")):
        made_up_run("vit", hits, protocol={"name": protocol}).save(tmp_path / "run")
        assert main(["model-card", str(tmp_path / "run"), "--card", str(card)]) == 0
        assert yaml.safe_load(capsys.readouterr().out)["model-index"][0]["name"] == "vit"
    saved = ModelCard.load(card)
    assert (saved.data.license, saved.data.model_name, saved.text.strip()) == ("mit", "Mine", "# My model, née café")
    assert [entry.metric_value for entry in saved.data.eval_results] == [0.5, 0.0, 1.0]


def test_refusals(tmp_path):
    with pytest.raises(InputError, match="different weights"):
        model_card_data([made_up_run("a", [1]), made_up_run("b", [1])])
    with pytest.raises(InputError, match="Give one of them"):
        model_card_data([made_up_run("a", [1]), made_up_run("a", [0])])
    made_up_run("a", [1]).save(tmp_path)
    (tmp_path / "README.md").write_text("---\na: [\n---\n")
    assert main(["model-card", str(tmp_path), "--card", str(tmp_path / "README.md")]) == 2
    assert (tmp_path / "README.md").read_text() == "---\na: [\n---\n"
