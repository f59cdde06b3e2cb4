from pathlib import Path

from cmc_eval import CMCConfig

FORMAT_1_ENCODER = Path(__file__).parents[1] / "released" / "v1" / "cmc_encoder"


def test_a_run_of_format_1_has_the_settings_that_it_could_not_vary():
    settings = CMCConfig.from_pretrained(FORMAT_1_ENCODER).pretraining
    assert (settings["optimizer"], settings["warmup"], settings["frame_scale"]) == ("sgd", 0, 1)
    assert CMCConfig(pretraining={"optimizer": "adamw"}).pretraining["optimizer"] == "adamw"
