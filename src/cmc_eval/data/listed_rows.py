"""What every source gives: its rows as it finds them. `settling.py` does the rest, for all sources alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Place = Callable[[int], str]  # names a row, for messages


class Groups(NamedTuple):
    values: list[str]  # for each row; "" where it belongs with no other
    origin: str  # in words, such as "the column 'patient_id'"


@dataclass(frozen=True)
class ListedRows:
    """Each sequence has an entry for every row of every split.

    Attributes:
        ids: A name for each row that is the same on every machine. A seeded split is drawn from them.
        paths: From the dataset's own folder, or "" where a row has none. They may name a patient or a clip.
        splits: "" where the source does not say.
        truth: By standard column: a class's name, a list of tags or of numbers, captions, or a map's path. It is
            None where a row has none.
        copy_keys: Gives, for the rows with these numbers, a key that is equal for copies of a picture.
        lone_group_names: Gives, for each row, the name of its group if it belongs with no other row.
        own_ids: What the user calls each row, where a column says so.
        declared_names: Of the classes, tags or numbers, where their order is given.
        group_columns: The cells of each column that is stated to hold groups, or is named so.
        folder_groups: The groups that a folder's layout gives.
        reads_names: Whether to look for groups in `paths`. Not where they are known already, as in a published set.
        is_competition: Whether a part of train is held out even though it is named train, as nothing else has truth.
    """

    ids: Sequence[str]
    paths: Sequence[str]
    splits: Sequence[str]
    truth: Mapping[str, Sequence[Any]]
    place: Place
    copy_keys: Callable[[Sequence[int]], np.ndarray]
    lone_group_names: Callable[[], Sequence[str]]
    own_ids: Sequence[str] | None = None
    declared_names: Sequence[str] = ()
    group_columns: Mapping[str, Sequence[object]] = field(default_factory=dict)
    folder_groups: Groups | None = None
    is_video: bool = False
    reads_names: bool = True
    is_competition: bool = False

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def class_names(self) -> list[str]:
        """Each row's class, or "" where it has none."""
        return [name or "" for name in self.truth.get("label", [""] * len(self))]
