"""A streamed dataset. Its rows cannot be listed, so its columns get their standard names and nothing more."""

from collections.abc import Mapping
from typing import Any

import datasets

from cmc_eval.data.column_roles import BY_VALUES
from cmc_eval.data.facts import attach_facts, describe
from cmc_eval.data.request import ReadOptions
from cmc_eval.data.roles import is_usual_name
from cmc_eval.data.sources.dataset_columns import find_dataset_roles, with_standard_names
from cmc_eval.errors import InputError

_COLUMN_OF_ROLE = {"class": "label", "number": "numbers"}


def standardize_stream(splits: Mapping[str, Any], options: ReadOptions) -> datasets.IterableDatasetDict:
    if any(split.features is None for split in splits.values()):
        raise InputError("The streamed dataset does not declare its columns. Load it without streaming.")
    if "split" in options.columns:
        raise InputError("A streamed dataset cannot be divided by a column. Load it without streaming.")
    stated_groups = options.columns.get("group", [])
    if options.group_pattern or len(stated_groups) > 1:
        raise InputError("A streamed dataset takes its groups from one column. Load it without streaming.")

    columns, roles = find_dataset_roles(splits, options)
    for role, names in roles.targets.items():
        if role == BY_VALUES:
            role = "tags" if is_usual_name("tags", names[0]) else "label"
        if len(names) > 1 and role != "captions":
            raise InputError("A streamed dataset takes its target from one column. Load it without streaming.")
        columns[_COLUMN_OF_ROLE.get(role, role)] = names
    groups = list(roles.groups[:1]) if stated_groups else [name for name in roles.groups if name.lower() == "group"]
    if groups and not options.has_independent_rows:
        columns["group"] = groups

    result = datasets.IterableDatasetDict()
    for name, split in splits.items():
        split = with_standard_names(split, name, columns)
        result[name] = split.cast_column("video", datasets.Video(decode=False)) if "video" in columns else split
    attach_facts(result, describe(result))
    return result
