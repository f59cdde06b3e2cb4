"""Image-text models, untrained: each image goes to the captions, or the class's prompts, that it is nearest to."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from cmc_eval.core.options.option import refuse
from cmc_eval.data.examples import Examples
from cmc_eval.encoders.backbone import EMBEDDING
from cmc_eval.encoders.image_text import ImageTextEncoder
from cmc_eval.errors import InputError
from cmc_eval.findings import caveat, report
from cmc_eval.job import Job
from cmc_eval.methods.base import Ballot, Candidate, Method, Plan, TargetType
from cmc_eval.methods.prompts import prompts_for, read_class_names, read_templates
from cmc_eval.targets.base import Facts
from cmc_eval.targets.captions import Captions
from cmc_eval.targets.classes import Classes, among_classes


class _TwoTowers(Method[TargetType]):
    name = "zero-shot"
    trains = reads_vectors = False
    is_collective = True  # the processes share the texts

    def __init__(self, job: Job, target: TargetType) -> None:
        super().__init__(job, target)
        refuse(job.options, ("views", "depth_scale"), "to an image-text model, which reads RGB")

    @cached_property
    def encoder(self) -> ImageTextEncoder:
        return self.job.load_encoder(ImageTextEncoder, self.options.get("image_size"))

    def embed(self, texts: Sequence[str], kind: str) -> np.ndarray:
        with self.job.timed("extraction"):
            tokens, cut = self.encoder.tokenize(texts)
            if cut:
                report(
                    caveat(
                        "texts_cut",
                        f"{cut} of the {len(texts)} {kind} are cut to the model's {self.encoder.max_length} tokens.",
                    )
                )
            return self.extractor.extract_texts(self.encoder, tokens)

    def describe(self, plan: Plan, selected: Candidate) -> Facts:
        choice = "as the only one that shares a space with the texts"
        return {"split": plan.train.split.name, "similarity": "cosine", "ties": "first", "layer_choice": choice}

    def describe_encoder(self) -> Facts:
        return super().describe_encoder() | {"text": self.encoder.describe_text()}


class Matching(_TwoTowers[Captions]):
    def propose(self, plan: Plan, ballot: Ballot) -> None:
        texts = self.embed(self.target.captions, "captions")
        ballot.offer(Candidate(EMBEDDING, {}, lambda examples: (examples.features(EMBEDDING)[:], texts)))


class ZeroShot(_TwoTowers[Classes]):
    def __init__(self, job: Job, target: Classes) -> None:
        super().__init__(job, target)
        if len(target.names) < 2:
            raise InputError(f"{job.facts.name} has fewer than two classes, and no captions. Add one or the other.")
        self.names = read_class_names(job.options.get("class_names"), target.names)
        self.templates = read_templates(job.options.get("templates"))
        if "class_names" not in job.options and all(name.isdecimal() for name in self.names):
            raise InputError(
                f"The classes of {job.facts.name} are named by numbers, which would make prompts such as 'a photo of "
                f"a {self.names[0]}'. Give --class-names: a name for each class, even where it is the number itself."
            )

    def propose(self, plan: Plan, ballot: Ballot) -> None:
        prompts = self.embed(prompts_for(self.names, self.templates), "prompts")
        means = prompts.reshape(len(self.names), len(self.templates), -1).mean(1)
        # Classes with equal prompts share a column, so that they tie exactly.
        classes, columns = np.unique(means, axis=0, return_inverse=True)
        columns = columns.ravel()
        if len(classes) < len(self.names):
            first, second = (
                self.target.names[at] for at in np.flatnonzero(columns == np.bincount(columns).argmax())[:2]
            )
            report(
                caveat(
                    "same_prompts",
                    f"The text tower cannot tell some classes apart, such as {first!r} and {second!r}, so the first "
                    "always wins. Give distinct --class-names.",
                )
            )

        def predict(examples: Examples) -> np.ndarray:
            cosines = (_unit(examples.features(EMBEDDING)[:]) @ _unit(classes).T)[:, columns]
            return among_classes(self.encoder.logit_scale * cosines, self.job.facts.class_subset)

        ballot.offer(Candidate(EMBEDDING, {}, predict))

    def describe(self, plan: Plan, selected: Candidate) -> Facts:
        among = {"among_classes": len(subset)} if (subset := self.job.facts.class_subset) else {}
        return super().describe(plan, selected) | {"templates": self.templates} | among

    def details(self) -> Facts:
        return {"prompt_names": self.names}


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
