"""The classification sets whose splits and labels are numbers in MATLAB files."""

from pathlib import Path

import numpy as np

from cmc_eval.data.sources.layouts.fit import Item, Listing
from cmc_eval.data.sources.layouts.known.known_set import KnownSet, marked_by
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.data.sources.official.matlab import matlab_variables


def _read_flowers(tree: Tree, home: Path, config: str) -> Listing:
    from torchvision.datasets import Flowers102  # for the names, which the set itself does not give

    names = list(Flowers102.classes)
    with matlab_variables(home / "imagelabels.mat") as stored:
        labels = [names[label - 1] for label in np.ravel(stored["labels"]).astype(int).tolist()]
    with matlab_variables(home / "setid.mat") as stored:
        items = [
            Item(str(home / "jpg" / f"image_{number:05d}.jpg"), {"label": labels[number - 1]}, split)
            for split, key in (("train", "trnid"), ("validation", "valid"), ("test", "tstid"))
            for number in np.ravel(stored[key]).astype(int).tolist()
        ]
    return Listing(items, "setid.mat", names=names)


def _read_cars(tree: Tree, home: Path, config: str) -> Listing:
    with matlab_variables(home / "devkit" / "cars_meta.mat") as stored:
        names = [str(name) for name in stored["class_names"]]
    items, tables = [], {"train": "devkit/cars_train_annos.mat", "test": "cars_test_annos_withlabels.mat"}
    for split, table in tables.items():
        with matlab_variables(home / table) as stored:
            items += [
                Item(str(home / f"cars_{split}" / each["fname"]), {"label": names[int(each["class"]) - 1]}, split)
                for each in stored["annotations"]
            ]
    return Listing(items, ", ".join(tables.values()), names=names)


SETS = {
    "flowers102": KnownSet(
        "Flowers-102",
        marked_by("setid.mat", "imagelabels.mat"),
        _read_flowers,
        [{"train": 1020, "validation": 1020, "test": 6149}],
    ),
    "cars": KnownSet("Stanford Cars", marked_by("devkit/cars_meta.mat"), _read_cars, [{"train": 8144, "test": 8041}]),
}
