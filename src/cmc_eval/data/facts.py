"""What is known about a dataset beyond its rows.

The facts ride in each split's `DatasetInfo.description`, so they survive `select`, `map` and `save_to_disk`.
"""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec, Self

import datasets
from PIL import Image

from cmc_eval.core.migrations import migrate_dataset_facts
from cmc_eval.errors import explained
from cmc_eval.files.images import read_image
from cmc_eval.files.pixels import PHOTOS, PixelReading
from cmc_eval.findings import Finding, collecting

Arguments = ParamSpec("Arguments")

FACTS_MARK = "cmc-eval facts: "


class Intrinsics(NamedTuple):
    """A pinhole camera, in pixels of a frame of `width` by `height`."""

    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    def as_fractions(self) -> tuple[float, float, float, float]:
        """Return them as fractions of the frame, so that they hold for a resized copy of it."""
        return self.fx / self.width, self.fy / self.height, self.cx / self.width, self.cy / self.height


@dataclass(frozen=True)
class DatasetFacts:
    name: str
    config: str | None = None
    partial: bool = False  # an official set with other than its official counts
    columns: tuple[str, ...] = ("image", "label")
    class_names: tuple[str, ...] = ()  # empty for captions, and for masks whose classes are not known
    ignore_index: int | None = None
    depth_scale: float | None = None  # metres per stored unit; None when unknown
    depth_holes: float | None = None  # a stored value that marks no depth
    intrinsics: Intrinsics | None = None
    pixels: PixelReading = PHOTOS
    stated_value_range: tuple[float, float] | None = None  # the user's; any other is found again from train
    findings: tuple[Finding, ...] = ()
    official_sizes: tuple[tuple[str, int], ...] = ()  # rows per split; empty unless the set is an official one
    number_names: tuple[str, ...] = ()
    class_subset: tuple[int, ...] = ()  # the only classes to choose among, where a test set is defined so
    layout: str = ""
    split_origin: str = ""  # where the splits come from, in words
    unit: str = ""  # where the groups come from, in words
    has_settled_groups: bool = False  # so that the names of its files are not searched for groups again
    is_official: bool = False  # a published set, whose split is used as it stands so that scores stay comparable
    revision: str | None = None  # its commit on the Hub

    @property
    def is_official_nyu(self) -> bool:
        """Its conventions, such as Eigen's crop, are not those of a user's folder that has the same name."""
        return self.is_official and self.name == "nyu_depth_v2"

    def regrouped(self, origin: str) -> Self:
        """Return the facts with groups from `origin`, or none for "". What was found of others no longer holds."""
        is_same = origin == self.unit
        findings = tuple(finding for finding in self.findings if is_same or finding.code != "groups_found")
        return dataclasses.replace(self, unit=origin, findings=findings, has_settled_groups=True)

    def with_findings(self, *findings: Finding) -> Self:
        return dataclasses.replace(self, findings=tuple(dict.fromkeys([*self.findings, *findings])))


def describe(data: Mapping[str, datasets.Dataset]) -> DatasetFacts:
    """Return the facts of a `DatasetDict` that has the standard columns. `standardize` gives it those."""
    first = next(iter(data.values()))
    facts = carried_facts(data) or DatasetFacts(first.info.dataset_name or "dataset", first.info.config_name)
    features = first.features or {}
    facts = dataclasses.replace(facts, columns=tuple(features))
    classes = features.get("label") or getattr(features.get("tags"), "feature", None)
    if isinstance(classes, datasets.ClassLabel):
        facts = dataclasses.replace(facts, class_names=tuple(classes.names))
    for split, official_size in facts.official_sizes:
        if isinstance(data.get(split), datasets.Dataset) and len(data[split]) != official_size:
            facts = dataclasses.replace(facts, partial=True)
    return facts


def picture_of(row: Mapping[str, Any], dataset: datasets.Dataset) -> Image.Image:
    """Return the image in a row of an undecoded dataset, to look at. It shows the bands that the encoder sees."""
    facts = carried_facts({"rows": dataset})
    return read_image(row["image"], facts.pixels if facts else PHOTOS)


def attach_facts(data: Mapping[str, datasets.Dataset], facts: DatasetFacts) -> None:
    for split in data.values():
        split.info.description = facts_as_text(facts)


def with_findings(load: Callable[Arguments, Any]) -> Callable[Arguments, Any]:
    """For a function that loads a dataset: what is reported meanwhile joins the facts, and so travels with the rows."""

    @functools.wraps(load)
    def load_and_attach(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
        with collecting([]) as findings:
            data = load(*args, **kwargs)
        attach_facts(data, describe(data).with_findings(*findings))
        return data

    return load_and_attach


def facts_as_text(facts: DatasetFacts) -> str:
    return FACTS_MARK + json.dumps(dataclasses.asdict(facts))


def carried_facts(data: Mapping[str, datasets.Dataset]) -> DatasetFacts | None:
    for split in data.values():
        # Concatenating datasets joins their descriptions, a line each.
        line = (split.info.description or "").partition("\n")[0]
        if line.startswith(FACTS_MARK):
            with explained("The facts in the dataset's description are damaged", "Export it again."):
                return facts_from_json(json.loads(line.removeprefix(FACTS_MARK)))
    return None


def facts_from_json(stored: dict[str, Any]) -> DatasetFacts:
    stored = migrate_dataset_facts(stored)
    known = {field.name: stored[field.name] for field in dataclasses.fields(DatasetFacts) if field.name in stored}
    known |= {name: tuple(stored.get(name, ())) for name in ("class_names", "columns", "number_names", "class_subset")}
    known["findings"] = tuple(map(Finding.from_dict, stored["findings"]))
    known["official_sizes"] = tuple(map(tuple, stored.get("official_sizes", ())))
    known["intrinsics"] = Intrinsics(*stored["intrinsics"]) if stored.get("intrinsics") else None
    known["pixels"] = PixelReading.from_dict(stored.get("pixels", {}))
    known["stated_value_range"] = tuple(stored.get("stated_value_range") or ()) or None
    return DatasetFacts(**known)
