"""A saved probe derives normals with the camera that it was trained with, whichever way it is called."""

import json

import datasets
import pytest

from cmc_eval import CMCConfig, CMCModel, LinearProbe, SegmentationProbe
from cmc_eval.data.facts import DatasetFacts, attach_facts
from cmc_eval.features.camera import read_camera
from cmc_eval.features.surface_normals import NYU_INTRINSICS

COLUMNS = ("image", "mask", "depth")
WIDE_CAMERA = (0.5, 0.6, 0.5, 0.5)


def normals_encoder(camera=None):
    config = CMCConfig(views=["L", "normals"], arch="unet", width=0.05, image_size=32, intrinsics=camera)
    return CMCModel(config).frozen_copy()


def camera_in_trainer(probe):
    """The camera with which a Trainer would read a dataset that states none."""
    rows = datasets.Dataset.from_dict({column: [""] for column in COLUMNS})
    attach_facts(datasets.DatasetDict(train=rows), DatasetFacts("rooms", columns=COLUMNS, depth_scale=1))
    collator, _ = probe.trainer_defaults(rows)
    return collator.reader.camera


def test_a_trainer_uses_the_probes_camera_on_a_dataset_that_states_none(tmp_path):
    probe = SegmentationProbe.from_encoder(normals_encoder(), 3)
    probe.reader(DatasetFacts("rooms", columns=COLUMNS, depth_scale=1, intrinsics=read_camera(WIDE_CAMERA)))
    probe.save_pretrained(tmp_path)
    assert camera_in_trainer(SegmentationProbe.from_pretrained(tmp_path)) == WIDE_CAMERA


@pytest.mark.parametrize("probe_class", [SegmentationProbe, LinearProbe])
@pytest.mark.parametrize(("encoder_camera", "expected"), [(None, NYU_INTRINSICS), (WIDE_CAMERA, WIDE_CAMERA)])
def test_a_probe_that_states_no_camera_has_its_encoders_or_the_one_that_format_1_assumed(
    probe_class, encoder_camera, expected, tmp_path
):
    probe_class.from_encoder(normals_encoder(encoder_camera), 3).save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text()).get("intrinsics") is None
    assert camera_in_trainer(probe_class.from_pretrained(tmp_path)) == expected
