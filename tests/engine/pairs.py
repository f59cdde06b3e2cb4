"""Every built-in pair of target and method, with small data. A new pair needs only its data here."""

from dataclasses import dataclass

import datasets

import cmc_eval
from cmc_eval.engine.built_in import METHODS, MethodEntry
from cmc_eval.testing.samples import as_bags_of_one
from tests import mask_scenes, other_targets
from tests.released.pinned_cases import caption_data, video_data
from tests.tiny import tinted_data

DATA = {
    "class": {"images": lambda: tinted_data(60, 24, tint=15), "videos": video_data},
    "mask": {"images": lambda: mask_scenes.scene_data(24)},
    "captions": {"images": caption_data},
    "tags": {"images": lambda: other_targets.tag_data(60, 24)},
    "number": {"images": lambda: other_targets.number_data(60, 24)},
    "depth": {"images": lambda: other_targets.depth_data(24)},
    "normals": {"images": lambda: other_targets.normals_data(24)},
    "none": {"images": lambda: tinted_data(60, 24)},
}
QUICK = {
    "AugmentedSgd": {"epochs": 2, "learning_rates": [0.01, 0.1], "train_batch_size": 32, "image_size": 16},
    "SegmentationHeads": mask_scenes.QUICK | {"epochs": 2},
    "Attentive": {"epochs": 2, "learning_rates": [0.01, 0.1]},
    "MultipleInstance": {"epochs": 2},
    "DenseNeighbours": {"num_labels": 4, "ignore_index": 0},
    "DepthBins": {"epochs": 2, "learning_rates": [0.01, 0.1]},
}


@dataclass
class Pair:
    method: MethodEntry
    target: str
    media: str
    encoder = None

    @property
    def name(self):
        return self.method.source.partition(":")[2]

    def __str__(self):
        return f"{self.name}-{self.target}-{self.media}"

    @property
    def options(self):
        options = dict(QUICK.get(self.name, {}))
        if self.method.command == "probe":
            options["target"] = self.target
        if self.target == "depth":
            options["depth_scale"] = 0.001
        if self.media == "videos":
            options["frames"] = 2
        return options

    @property
    def protocol(self):
        return self.method.protocol if self.method.command == "probe" else "zero-shot"

    def data(self):
        data = DATA[self.target][self.media]()
        return datasets.DatasetDict(as_bags_of_one(data) if self.protocol == "mil" else data)

    def run(self, data, **options):
        if self.method.command == "retrieve":
            return cmc_eval.retrieve(self.encoder, data, **self.options | options)
        return cmc_eval.probe(self.encoder, data, layers="all", protocol=self.protocol, **self.options | options)


PAIRS = [Pair(method, target, media) for method in METHODS for target in method.kinds for media in DATA[target]]
