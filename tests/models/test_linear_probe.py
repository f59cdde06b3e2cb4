import copy
import json

import pytest
import torch
from transformers import TrainerCallback, TrainingArguments, pipeline

from cmc_eval import FrozenEncoder, ImageTextEncoder, InputError, LinearProbe, LinearProbeTrainer
from tests.image_text_models import save_model
from tests.tiny import CLASS_NAMES, TinyNet, save_tiny_vit, tinted_data, tiny_encoder

DATA = tinted_data()


def trained(folder, model=None, data=DATA, arguments=(), resume=None, **options):
    model = model or LinearProbe.from_encoder(tiny_encoder(), CLASS_NAMES, layers="all")
    settings = {"learning_rate": 0.1, "use_cpu": True, "disable_tqdm": True, "save_strategy": "no", **dict(arguments)}
    args = TrainingArguments(folder, **settings)
    trainer = LinearProbeTrainer(
        model=model, args=args, train_dataset=data["train"], eval_dataset=data["test"], **options
    )
    trainer.train(resume_from_checkpoint=resume)
    return trainer


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_training_learns_and_leaves_the_encoder_bit_identical(tmp_path, device):
    encoder = tiny_encoder()
    before = copy.deepcopy(encoder.state_dict())
    model = LinearProbe.from_encoder(encoder, CLASS_NAMES)
    trainer = trained(tmp_path, model, arguments={"use_cpu": device == "cpu", "weight_decay": 0.1}, augment=True)
    assert model.heads[0].weight.device.type == device
    assert trainer.evaluate()["eval_top1_accuracy"] > 0.95
    torch.testing.assert_close(encoder.state_dict(), before, rtol=0, atol=0, check_device=False)
    images = encoder.example_input(2)
    assert torch.equal(model.train()(images).logits, model(images).logits)


def test_a_thawed_encoder_is_caught(tmp_path):
    class Thaws(TrainerCallback):
        def on_step_end(self, args, state, control, model, **kwargs):
            model.encoder.backbone.network.train()(model.encoder.example_input(2))

    with pytest.raises(InputError, match="not frozen"):
        trained(tmp_path, arguments={"max_steps": 1}, callbacks=[Thaws()])


def test_a_lazy_transform_keeps_its_column(tmp_path):
    encoder = tiny_encoder()
    lazy = DATA.with_transform(lambda rows: {"pixel_values": encoder.preprocess(rows["image"]), "label": rows["label"]})
    assert trained(tmp_path, data=lazy).evaluate()["eval_top1_accuracy"] > 0.95


def test_the_seed_alone_decides_the_head(tmp_path):
    def head(seed):
        torch.rand(seed + 7)
        return trained(tmp_path, arguments={"max_steps": 4, "seed": seed}, augment=True).model.heads[0].weight

    first = head(1)
    assert not torch.equal(first, head(2))
    assert torch.equal(first, head(1))


def test_heads_train_as_if_alone_even_beside_one_that_diverges(tmp_path):
    def head(rates):
        model = LinearProbe.from_encoder(tiny_encoder(), 3, learning_rates=rates)
        if len(rates) > 1:
            model.heads[1].weight.data[0, 0] = torch.inf
        trained(tmp_path, model, arguments={"max_steps": 5, "optim": "sgd", "max_grad_norm": 0})
        return model.heads[0].weight

    torch.testing.assert_close(head([0.5, 30.0]), head([0.5]))
    assert not torch.allclose(head([0.01]), head([0.5]))


def test_a_checkpoint_resumes(tmp_path):
    saving = {"max_steps": 6, "save_strategy": "steps", "save_steps": 3}
    whole = trained(tmp_path, arguments=saving).model
    resumed = trained(tmp_path, arguments=saving, resume=str(tmp_path / "checkpoint-3")).model
    torch.testing.assert_close(resumed.heads.state_dict(), whole.heads.state_dict())


def test_a_saved_probe_labels_an_image_through_pipeline_without_its_source(tmp_path):
    encoder = FrozenEncoder.from_pretrained(save_tiny_vit(tmp_path / "vit"), image_size=24)
    trainer = trained(tmp_path, LinearProbe.from_encoder(encoder, CLASS_NAMES))
    trainer.save_model(tmp_path / "probe")
    (tmp_path / "vit").rename(tmp_path / "gone")
    image = DATA["test"][1]["image"]
    [best, *_] = pipeline("image-classification", model=str(tmp_path / "probe"), device="cpu")(image)
    expected = trainer.model.eval()(encoder.preprocess(image)).logits.softmax(1)[0, 1].item()
    assert best == {"label": "green", "score": pytest.approx(expected, abs=1e-5)}


def test_a_probe_on_an_image_text_embedding_reloads(tmp_path):
    model = LinearProbe.from_encoder(ImageTextEncoder.from_pretrained(save_model(tmp_path / "clip", "clip")), 3).eval()
    model.save_pretrained(tmp_path / "probe")
    images = model.encoder.example_input(2)
    torch.testing.assert_close(LinearProbe.from_pretrained(tmp_path / "probe")(images).logits, model(images).logits)


def test_a_probe_on_a_module_reloads_with_that_module_only(tmp_path):
    model = LinearProbe.from_encoder(tiny_encoder(mean=(0.1, 0.2, 0.3), interpolation="bilinear"), CLASS_NAMES).eval()
    model.save_pretrained(tmp_path)
    reloaded, image = LinearProbe.from_pretrained(tmp_path, encoder=TinyNet()), DATA["test"][0]["image"]
    assert torch.equal(
        reloaded(reloaded.encoder.preprocess(image)).logits, model(model.encoder.preprocess(image)).logits
    )
    with pytest.raises(InputError, match="encoder=module"):
        LinearProbe.from_pretrained(tmp_path)
    with pytest.raises(InputError, match="not those"):
        LinearProbe.from_pretrained(tmp_path, encoder=TinyNet(seed=1))
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        LinearProbe.from_pretrained(tmp_path, encoder=TinyNet())
