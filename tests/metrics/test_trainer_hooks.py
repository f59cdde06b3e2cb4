import json
import os
import subprocess
import sys
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
import transformers
from sklearn.metrics import jaccard_score
from transformers import EvalPrediction, Trainer, TrainingArguments, default_data_collator

from cmc_eval import trainer_metrics
from tests.metrics.trainer_stubs import Echo, evaluate_with, hit_rows

TINY = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
VISION = {**TINY, "image_size": 8, "patch_size": 4}
MODES = [
    {"preprocess": preprocess, **arguments}
    for preprocess in (False, True)
    for arguments in ({}, {"batch_eval_metrics": True}, {"eval_do_concat_batches": False})
]


def rows_of(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def with_loss(rows):
    return {**default_data_collator(rows), "return_loss": True}


@pytest.fixture(scope="module")
def vit():
    torch.manual_seed(0)
    config = transformers.ViTConfig(**VISION, num_labels=4, output_hidden_states=True, initializer_range=1.0)
    model, pixels, labels = (
        transformers.ViTForImageClassification(config).eval(),
        torch.randn(11, 3, 8, 8),
        torch.arange(11) % 4,
    )
    top = model(pixels).logits.topk(2).indices == labels[:, None]
    expected = {"top1_accuracy": top[:, 0].sum().item() / 11, "top2_accuracy": top.sum().item() / 11, "n": 11}
    return model, rows_of(pixel_values=pixels, labels=labels), ("topk_accuracy", {"k": (1, 2)}), expected, None


@pytest.fixture(scope="module")
def segformer():
    torch.manual_seed(0)
    sizes = {"depths": [1] * 4, "hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4, "sr_ratios": [1] * 4}
    config = transformers.SegformerConfig(**sizes, decoder_hidden_size=8, num_labels=3, initializer_range=1.0)
    model, pixels = transformers.SegformerForSemanticSegmentation(config).eval(), torch.randn(5, 3, 32, 64)
    logits = model(pixels).logits
    assert logits.shape[-2:] == (8, 16)
    masks = torch.nn.functional.interpolate(logits, (32, 64), mode="bilinear").argmax(dim=1)
    assert len(masks.unique()) > 1
    labels = masks.roll(1, dims=2)
    labels[:, :3] = 255
    iou = jaccard_score(labels[:, 3:].ravel(), masks[:, 3:].ravel(), labels=range(3), average="macro", zero_division=0)
    metric = ("mean_iou", {"num_labels": 3, "ignore_index": 255})
    return model, rows_of(pixel_values=pixels, labels=labels), metric, {"mean_iou": iou}, None


@pytest.fixture(scope="module")
def clip():
    torch.manual_seed(3)
    text = {**TINY, "vocab_size": 20, "bos_token_id": 0, "eos_token_id": 19, "pad_token_id": 1}
    model = transformers.CLIPModel(
        transformers.CLIPConfig(text_config=text, vision_config=VISION, projection_dim=6)
    ).eval()
    pixels, tokens = torch.randn(9, 3, 8, 8), torch.randint(2, 19, (9, 4)).index_fill(1, torch.tensor(3), 19)
    logits = model(input_ids=tokens, pixel_values=pixels).logits_per_image
    expected = {
        f"{direction}_recall_at_{k}": (scores.topk(k).indices == torch.arange(9)[:, None]).sum().item() / 9
        for direction, scores in (("image_to_text", logits), ("text_to_image", logits.T))
        for k in range(1, 9)
    }
    assert list(expected.values())[:8] != list(expected.values())[8:], "swapped towers would go unnoticed"
    metric = ("clip_diagonal_accuracy", {"k": range(1, 9)})
    return model, rows_of(pixel_values=pixels, input_ids=tokens), metric, expected, with_loss


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("case", ["vit", "segformer", "clip"])
def test_real_models_score_as_by_hand(case, mode, request, tmp_path):
    model, rows, (name, options), expected, collator = request.getfixturevalue(case)
    trainer = evaluate_with(model, rows, trainer_metrics(name, **options), tmp_path, collator=collator, **mode)
    for _ in range(2):
        result = trainer.evaluate()
        assert {key: result[f"eval_{key}"] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize("case", ["vit", "segformer", "clip"])
def test_the_best_checkpoint_is_chosen_and_its_state_is_strict_json(case, request, tmp_path):
    model, rows, (name, options), expected, collator = request.getfixturevalue(case)
    key = next(iter(expected))
    trainer = evaluate_with(
        type(model)(model.config),
        rows,
        trainer_metrics(name, **options),
        tmp_path,
        collator=collator,
        preprocess=True,
        max_steps=2,
        eval_strategy="steps",
        eval_steps=1,
        save_steps=1,
        metric_for_best_model=key,
        load_best_model_at_end=True,
    )
    trainer.train()
    state = json.loads((tmp_path / "checkpoint-2/trainer_state.json").read_text(), parse_constant=pytest.fail)
    logged = [entry for entry in state["log_history"] if f"eval_{key}" in entry]
    assert state["best_metric"] == max(entry[f"eval_{key}"] for entry in logged)
    assert {type(value) for entry in logged for value in entry.values()} <= {int, float}


@pytest.mark.parametrize(
    "name, options, predictions, labels, key",
    [
        ("topk_accuracy", {}, [0, 1, 1], [0, 1, -100], "top1_accuracy"),
        ("topk_accuracy", {}, [[1.0, 0], [0, 1], [0, 1]], [[0], [1], [-100]], "top1_accuracy"),
        ("topk_accuracy", {}, [[[1.0, 0], [0, 1], [0, 1]]], [[0, 1, -100]], "top1_accuracy"),
        ("mean_iou", {"num_labels": 2}, [[[0, 1, 1]]], [[[0, 1, -100]]], "mean_iou"),
        ("mean_iou", {"num_labels": 2, "ignore_index": 255}, [[[0, 1, -100, 0]]], [[[0, 1, -100, 255]]], "mean_iou"),
        ("mean_iou", {"num_labels": 2}, [[[[-1.0, 1, 1]]]], [[[0, 1, -100]]], "mean_iou"),
        ("mean_iou", {"num_labels": 2}, [[[[0, -np.inf]], [[-np.inf, 0]]]], [[[0, 0, 1, 1]]], "mean_iou"),
    ],
)
def test_padding_binary_logits_and_masked_logits(name, options, predictions, labels, key):
    assert trainer_metrics(name, **options)(EvalPrediction(np.array(predictions), np.array(labels)))[key] == 1.0


def test_preprocess_leaves_masks_not_logits():
    masks = trainer_metrics("mean_iou", num_labels=40).preprocess(torch.randn(2, 40, 3, 4), torch.zeros(2, 12, 16))
    assert (masks.shape, masks.dtype) == ((2, 12, 16), torch.int32)


def test_batches_are_pooled_and_an_interrupted_evaluation_is_forgotten(tmp_path):
    class Interrupt(transformers.TrainerCallback):
        steps = 0

        def on_prediction_step(self, *_, **__):
            self.steps += 1
            if self.steps == 2:
                raise KeyboardInterrupt

    hook = trainer_metrics("topk_accuracy")
    trainer = evaluate_with(Echo(), hit_rows([1, 1, 1, 1, 0]), hook, tmp_path, batch_eval_metrics=True)
    trainer.add_callback(Interrupt())
    with pytest.raises(KeyboardInterrupt):
        trainer.evaluate()
    result = trainer.evaluate()
    assert (result["eval_top1_accuracy"], result["eval_n"]) == (0.8, 5)
    assert trainer.evaluate(hit_rows([0, 0, 0]))["eval_top1_accuracy"] == 0


class DualEcho(Echo):
    def forward(self, image, text, pair_id=None, return_loss=True):
        logits = image @ text.T
        return {"loss": logits.sum(), "per_image": logits, "per_text": logits.T, "text": text, "image": image}


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_clip_is_ranked_over_the_whole_set(mode, tmp_path):
    similarities = torch.tensor([[0.8, 0.1, 0.9, 0], [0.1, 0.8, 0, 0.9], [0.9, 0, 0.8, 0.1], [0, 0.9, 0.1, 0.8]])
    rows = rows_of(image=similarities, text=torch.eye(4), pair_id=[0, 1, 0, 1])
    for label_names, expected in (([], 0.0), (["pair_id"], 1.0)):
        hook = trainer_metrics("clip_diagonal_accuracy")
        trainer = evaluate_with(DualEcho(), rows, hook, tmp_path, label_names=label_names, **mode)
        assert trainer.evaluate()["eval_clip_diagonal_accuracy"] == expected


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="`num_labels` is missing"):
        trainer_metrics("mean_iou")
    with pytest.raises(ValueError, match="expected 3, as in the logits, got 4"):
        trainer_metrics("mean_iou", num_labels=4).preprocess(torch.zeros(1, 3, 2, 2), torch.zeros(1, 2, 2))
    with pytest.raises(ValueError, match="NaN in image 0"):
        trainer_metrics("mean_iou", num_labels=2).preprocess(torch.full((1, 2, 2, 2), np.nan), torch.zeros(1, 2, 2))
    with pytest.raises(ValueError, match="one class id per row"):
        trainer_metrics("topk_accuracy")(EvalPrediction(np.eye(3), np.eye(3)))
    with pytest.raises(ValueError, match="only the pairs of one batch"):
        trainer_metrics("clip_diagonal_accuracy")(EvalPrediction((np.eye(2), np.eye(2)), ()))


def test_a_lazy_transform_trains_when_its_column_is_kept(vit, tmp_path):
    data = datasets.Dataset.from_dict({"image": [0.0, 1.0], "label": [0, 1]}).with_transform(
        lambda batch: {"pixel_values": [torch.full((3, 8, 8), x) for x in batch["image"]], "labels": batch["label"]}
    )
    arguments = TrainingArguments(tmp_path, max_steps=1, remove_unused_columns=False, use_cpu=True, save_strategy="no")
    trainer = Trainer(
        type(vit[0])(vit[0].config), arguments, train_dataset=data, compute_metrics=trainer_metrics("topk_accuracy")
    )
    trainer.train()
    assert trainer.evaluate(data)["eval_n"] == 2


@pytest.mark.slow
def test_two_processes_do_not_count_the_repeats_that_fill_the_last_batch(tmp_path):
    command = [sys.executable, "-m", "tests.metrics.trainer_stubs", str(tmp_path)]
    environment = {
        **os.environ,
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    }
    subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, check=True, timeout=300)
    results = json.loads((tmp_path / "results.json").read_text())
    assert [(result["eval_top1_accuracy"], result["eval_n"]) for result in results["hits"]] == [(0.6, 5)] * 4
    assert results["masks"]["eval_mean_iou"] == 1.0
    assert results["module"] == {"top1_accuracy": 0.5, "n": 2, "tied": 0}


@pytest.mark.parametrize("mode", [mode for mode in MODES if any(mode.values()) or len(mode) > 1], ids=str)
def test_masks_of_several_widths(tmp_path, mode):
    generator = torch.Generator().manual_seed(0)
    rows = [
        {"logits": torch.randn(3, *size, generator=generator), "labels": torch.randint(3, size, generator=generator)}
        for size in ((4, 4), (4, 7), (6, 3))
    ]
    flat = [
        torch.cat([pick(row).flatten() for row in rows])
        for pick in (lambda row: row["labels"], lambda row: row["logits"].argmax(0))
    ]
    expected, hook = jaccard_score(*flat, average="macro"), trainer_metrics("mean_iou", num_labels=3)
    assert evaluate_with(Echo(), rows, hook, tmp_path, batch_size=1, **mode).evaluate()[
        "eval_mean_iou"
    ] == pytest.approx(expected)
    for predictions in ([row["logits"].numpy() for row in rows], [row["logits"].argmax(0).numpy() for row in rows]):
        assert hook((predictions, [row["labels"].numpy() for row in rows]))["mean_iou"] == pytest.approx(expected)
