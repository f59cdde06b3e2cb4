"""The classification sets whose splits and labels are numbers in MATLAB files."""

from pathlib import Path

import numpy as np

from cmc_eval.data.sources.layouts.fit import Item, Listing
from cmc_eval.data.sources.layouts.known.known_set import KnownSet, marked_by
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.data.sources.official.matlab import matlab_variables


def _read_flowers(tree: Tree, root: Path, config: str) -> Listing:
    from torchvision.datasets import Flowers102  # for the names, which the set itself does not give

    names = list(Flowers102.classes)
    with matlab_variables(root / "imagelabels.mat") as stored:
        labels = [names[label - 1] for label in np.ravel(stored["labels"]).astype(int).tolist()]
    items = []
    with matlab_variables(root / "setid.mat") as stored:
        for split, variable in (("train", "trnid"), ("validation", "valid"), ("test", "tstid")):
            for number in np.ravel(stored[variable]).astype(int).tolist():
                path = root / "jpg" / f"image_{number:05d}.jpg"
                items.append(Item(str(path), {"label": labels[number - 1]}, split))
    return Listing(items, "setid.mat", names=names)


def _read_cars(tree: Tree, root: Path, config: str) -> Listing:
    with matlab_variables(root / "devkit" / "cars_meta.mat") as stored:
        names = [str(name) for name in stored["class_names"]]
    tables = {"train": "devkit/cars_train_annos.mat", "test": "cars_test_annos_withlabels.mat"}
    items = []
    for split, table in tables.items():
        with matlab_variables(root / table) as stored:
            for annotation in stored["annotations"]:
                path = root / f"cars_{split}" / annotation["fname"]
                items.append(Item(str(path), {"label": names[int(annotation["class"]) - 1]}, split))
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
