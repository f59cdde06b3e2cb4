"""The published datasets that are recognised, by the name that `--layout` takes."""

import dataclasses
from pathlib import Path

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
    """The set in the tree, and its folder."""
    asked = tree.request.layout
    homes = {name: home for name, each in KNOWN_SETS.items() if asked in (None, name) and (home := each.find(tree))}
    if len(homes) > 1:
        found = " and ".join(f"{KNOWN_SETS[name].title} in {home}" for name, home in homes.items())
        raise InputError(f"{tree.root} holds {found}. Give one of those folders, or --layout {next(iter(homes))}.")
    if asked and not homes:
        raise InputError(f"{tree.root} does not hold {KNOWN_SETS[asked].title} as it unpacks. Leave out --layout.")
    return next(iter(homes.items()), None)


def known_source(tree: Tree) -> Source | None:
    if (found := recognised(tree)) is None:
        return None
    name, home = found
    known, request = KNOWN_SETS[name], tree.request
    if request.columns:
        raise InputError(f"--columns does not apply to {known.title}, which {home} holds. Leave it out.")
    if request.group_pattern or request.has_independent_rows:
        raise InputError(f"The groups of {known.title}, which {home} holds, are known. Leave out the option on groups.")
    if request.config is not None and not known.configs:
        raise InputError(f"{known.title} has no configs, but {request.config!r} was asked for.")
    config = (
        next(iter(known.configs), "") if request.config is None else config_named(name, request.config, known.configs)
    )
    with explained(f"The lists of {home} are not those of {known.title}", "Unpack it again."):
        read = known.read(tree, home, config)
        source = read if isinstance(read, Source) else _assembled(tree, home, read)
    sizes = {split: own.size for split, own in source.splits.items()}
    facts = dataclasses.replace(
        source.facts, layout=name, config=config or None, is_official=True, has_settled_groups=True
    )
    if not any(official.items() <= sizes.items() for official in known.sizes):
        differences = (
            f"{split} has {sizes.get(split, 0):,} items, not {size:,}"
            for split, size in known.sizes[0].items()
            if sizes.get(split) != size
        )
        counts = info("unofficial_counts", f"laid out as {known.title}, but {some(differences)}")
        facts = dataclasses.replace(facts, partial=True).with_findings(counts)
    return dataclasses.replace(source, facts=facts)


def _assembled(tree: Tree, home: Path, listing: Listing) -> Source:
    maps = (item.truth[role] for item in listing.items for role in MAP_ROLES if role in item.truth)
    require_files(tree, [*(item.path for item in listing.items), *maps])
    # What else it ships, such as boxes, is no news.
    listing.used += [path for path in tree.files if path.startswith(str(home))]
    listing.is_official = True
    return assemble(tree, listing)
