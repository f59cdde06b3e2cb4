"""The one road from any source's rows to a dataset: the truth is encoded, groups are settled, then splits are drawn."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import datasets

from cmc_eval.data.facts import DatasetFacts
from cmc_eval.data.groups import assign_groups
from cmc_eval.data.listed_rows import ListedRows
from cmc_eval.data.request import ReadOptions
from cmc_eval.data.roles import OWN_ID
from cmc_eval.data.seeded_split import assign_splits
from cmc_eval.data.splits import name_splits
from cmc_eval.data.truth_columns import encode_truth, report_absent_classes, with_clean_truth


@dataclass(frozen=True)
class SettledRows:
    columns: dict[str, list[Any]]  # the truth's and `group`, with a value for every row, as Arrow stores it
    features: dict[str, Any]  # the type of each of those
    rows_by_split: dict[str, list[int]]  # in the usual order of splits
    facts: DatasetFacts


def settle(rows: ListedRows, facts: DatasetFacts, options: ReadOptions) -> SettledRows:
    """`facts` are what the source knows, to which the classes and the origins of groups and splits are added."""
    rows, names = with_clean_truth(rows)
    columns, features = encode_truth(rows, names)
    if "numbers" in columns:
        facts = replace(facts, number_names=tuple(names))
    elif names:
        facts = replace(facts, class_names=tuple(names))

    if options.keeps_ids and rows.own_ids is not None:
        columns[OWN_ID] = list(rows.own_ids)
        features[OWN_ID] = datasets.Value("string")

    groups = assign_groups(rows, options)
    if groups is None:
        facts = facts.regrouped("")
    else:
        columns["group"] = groups.values
        features["group"] = datasets.Value("string")
        # A dataset that we loaded or exported earlier knows where its column came from.
        is_ours = groups.origin == "the column 'group'" and bool(facts.unit)
        facts = facts.regrouped(facts.unit if is_ours else groups.origin)

    splits, split_origin = assign_splits(rows, groups, facts.split_origin)
    rows_by_split = defaultdict(list)
    for row, split in enumerate(splits):
        rows_by_split[split].append(row)
    ordered = {split: rows_by_split[split] for split in name_splits(rows_by_split, facts.name)}
    report_absent_classes(rows, names, ordered)
    return SettledRows(columns, features, ordered, replace(facts, split_origin=split_origin))
