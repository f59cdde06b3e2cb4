"""Image-text models, untrained: each image goes to the captions, or the class's prompts, that it is nearest to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from cmc_eval.core.options.groups import Options
from cmc_eval.core.options.option import refuse
from cmc_eval.core.record_parts import Params
from cmc_eval.encoders.backbone import EMBEDDING
from cmc_eval.encoders.frozen import FrozenEncoder
from cmc_eval.encoders.image_text import ImageTextEncoder
from cmc_eval.errors import InputError
from cmc_eval.findings import caveat, report
from cmc_eval.methods.base import Method, TargetType
from cmc_eval.methods.feature_request import FeatureRequest
from cmc_eval.methods.prompts import prompts_for, read_class_names, read_templates
from cmc_eval.methods.selection import Candidate, Selection
from cmc_eval.methods.training_set import LayerFeatures, TrainingSet
from cmc_eval.targets.captions import Captions
from cmc_eval.targets.classes import Classes
from cmc_eval.targets.outputs import among_classes


class ImageTextMethod(Method[TargetType]):
    name = "zero-shot"
    trains = False
    reads_vectors = False
    encoder_class = ImageTextEncoder

    def __init__(self, target: TargetType, options: Options) -> None:
        super().__init__(target, options)
        refuse(options, ("views", "depth_scale"), "to an image-text model, which reads RGB")

    def request_features(self, encoder: FrozenEncoder) -> FeatureRequest:
        request = super().request_features(encoder)
        text_settings = cast(ImageTextEncoder, encoder).describe_text()
        return replace(request, description=request.description | {"text": text_settings})

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        return {
            "similarity": "cosine",
            "ties": "first",
            "layer_choice": "as the only one that shares a space with the texts",
        }


class CaptionMatching(ImageTextMethod[Captions]):
    def fit(self, train: TrainingSet, selection: Selection) -> None:
        selection.offer(Candidate(EMBEDDING, {}, lambda features: (features[EMBEDDING][:], train.text_features)))


class ZeroShot(ImageTextMethod[Classes]):
    gives_probabilities = True

    def __init__(self, target: Classes, options: Options) -> None:
        super().__init__(target, options)
        dataset = target.dataset.name
        if len(target.names) < 2:
            raise InputError(f"{dataset} has fewer than two classes, and no captions. Add one or the other.")
        if "raw_names" in options:
            refuse(options, ["class_names"], "with --raw-names")
            self.names = list(target.names)
        else:
            self.names = read_class_names(options.get("class_names"), target.names, dataset)
        self.templates = read_templates(options.get("templates"), dataset)
        if options.keys().isdisjoint(("class_names", "raw_names")) and all(name.isdecimal() for name in self.names):
            raise InputError(
                f"The classes of {dataset} are named by numbers, which would make prompts such as 'a photo of "
                f"a {self.names[0]}'. Give --class-names, or --raw-names if the numbers are what is shown."
            )

    def texts(self) -> Sequence[str]:
        return prompts_for(self.names, self.templates)

    def fit(self, train: TrainingSet, selection: Selection) -> None:
        assert train.text_features is not None
        class_vectors = train.text_features.reshape(len(self.names), len(self.templates), -1).mean(1)
        # Classes with equal prompts share a column, so that they tie exactly.
        distinct_vectors, column_of_class = np.unique(class_vectors, axis=0, return_inverse=True)
        column_of_class = column_of_class.ravel()
        self._report_equal_prompts(column_of_class)
        logit_scale = cast(ImageTextEncoder, train.require_request().encoder).logit_scale

        def predict(features: LayerFeatures) -> np.ndarray:
            cosines = _normalised(features[EMBEDDING][:]) @ _normalised(distinct_vectors).T
            return among_classes(logit_scale * cosines[:, column_of_class], self.target.dataset.class_subset)

        selection.offer(Candidate(EMBEDDING, {}, predict))

    def describe(self, train: TrainingSet, best: Candidate) -> Params:
        settings = super().describe(train, best) | {"templates": self.templates}
        if self.target.dataset.class_subset:
            settings["among_classes"] = len(self.target.dataset.class_subset)
        return settings

    def details(self) -> Params:
        return {"prompt_names": self.names}

    def _report_equal_prompts(self, column_of_class: np.ndarray) -> None:
        commonest_column = np.bincount(column_of_class).argmax()
        alike = [self.target.names[label] for label in np.flatnonzero(column_of_class == commonest_column).tolist()]
        if len(alike) > 1:
            message = (
                f"The text tower cannot tell some classes apart, such as {alike[0]!r} and {alike[1]!r}, so the first "
                "always wins. Give distinct --class-names."
            )
            report(caveat("same_prompts", message))


def _normalised(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
