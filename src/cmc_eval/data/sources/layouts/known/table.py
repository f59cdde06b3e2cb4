"""The published datasets that are recognised, by the name that `--layout` takes."""

import dataclasses
from pathlib import Path

from cmc_eval.data.request import ReadOptions
from cmc_eval.data.roles import MAP_ROLES
from cmc_eval.data.source import Source
from cmc_eval.data.sources.layouts.assembly import assemble
from cmc_eval.data.sources.layouts.fit import Listing
from cmc_eval.data.sources.layouts.known import cifar, flickr, imagenet_shifts, listed, numbered, segmentation
from cmc_eval.data.sources.layouts.known.known_set import KnownSet, require_files
from cmc_eval.data.sources.layouts.tree import Tree
from cmc_eval.data.sources.official.catalog import config_named
from cmc_eval.errors import InputError, explained, some
from cmc_eval.findings import info

KNOWN_SETS: dict[str, KnownSet] = (
    segmentation.SETS | listed.SETS | numbered.SETS | cifar.SETS | imagenet_shifts.SETS | flickr.SETS
)


def recognised(tree: Tree) -> tuple[str, Path] | None:
    """Return the name of the published set that the tree holds, and its folder; or None."""
    layout = tree.request.layout
    matches = []
    for name, known_set in KNOWN_SETS.items():
        if layout not in (None, name):
            continue
        if root := known_set.find(tree):
            matches.append((name, root))
    if len(matches) > 1:
        contents = " and ".join(f"{KNOWN_SETS[name].title} in {root}" for name, root in matches)
        first_name, _ = matches[0]
        raise InputError(f"{tree.root} holds {contents}. Give one of those folders, or --layout {first_name}.")
    if layout and not matches:
        raise InputError(f"{tree.root} does not hold {KNOWN_SETS[layout].title} as it unpacks. Leave out --layout.")
    return matches[0] if matches else None


def known_source(tree: Tree) -> Source | None:
    """Return the published set that the tree holds, with its official splits; or None."""
    match = recognised(tree)
    if match is None:
        return None
    name, root = match
    known_set = KNOWN_SETS[name]
    _refuse_layout_options(tree.request, known_set, root)
    config = _config_to_read(name, tree.request.config)
    with explained(f"The lists of {root} are not those of {known_set.title}", "Unpack it again."):
        contents = known_set.read(tree, root, config)
        source = contents if isinstance(contents, Source) else _assembled(tree, root, contents)

    facts = dataclasses.replace(
        source.facts, layout=name, config=config or None, is_official=True, has_settled_groups=True
    )
    differences = _differences_from_official_sizes(source, known_set)
    if differences:
        finding = info("unofficial_counts", f"laid out as {known_set.title}, but {some(differences)}")
        facts = dataclasses.replace(facts, partial=True).with_findings(finding)
    return dataclasses.replace(source, facts=facts)


def _refuse_layout_options(request: ReadOptions, known_set: KnownSet, root: Path) -> None:
    title = known_set.title
    if request.columns:
        raise InputError(f"--columns does not apply to {title}, which {root} holds. Leave it out.")
    if request.group_pattern or request.has_independent_rows:
        raise InputError(f"The groups of {title}, which {root} holds, are known. Leave out the option on groups.")


def _config_to_read(name: str, requested: str | None) -> str:
    """Return the config that was asked for, or the default one; and "" for a set that has none."""
    known_set = KNOWN_SETS[name]
    if requested is None:
        return known_set.configs[0] if known_set.configs else ""
    if not known_set.configs:
        raise InputError(f"{known_set.title} has no configs, but {requested!r} was asked for.")
    return config_named(name, requested, known_set.configs)


def _assembled(tree: Tree, root: Path, listing: Listing) -> Source:
    paths = [item.path for item in listing.items]
    for item in listing.items:
        paths += [item.truth[role] for role in MAP_ROLES if role in item.truth]
    require_files(tree, paths)
    # What else it ships, such as boxes, is no news.
    listing.used += [path for path in tree.files if path.startswith(str(root))]
    listing.is_official = True
    return assemble(tree, listing)


def _differences_from_official_sizes(source: Source, known_set: KnownSet) -> list[str]:
    """Return how the copy differs from the first edition; and nothing if it has the sizes of any edition."""
    sizes = {name: split.size for name, split in source.splits.items()}
    if any(edition.items() <= sizes.items() for edition in known_set.sizes):
        return []
    differences = []
    for split, official_size in known_set.sizes[0].items():
        size = sizes.get(split, 0)
        if size != official_size:
            differences.append(f"{split} has {size:,} items, not {official_size:,}")
    return differences
