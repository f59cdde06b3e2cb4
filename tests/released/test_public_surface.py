"""A program written against a release keeps working: nothing in `surface.json` may go or change its meaning."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

from tests.released import surface

RELEASED = json.loads((Path(__file__).parent / "surface.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def released(kind):
    return {key.removeprefix(f"{kind} "): value for key, value in RELEASED.items() if key.startswith(f"{kind} ")}


def test_names_and_their_parameters():
    for name, before in released("python").items():
        now = surface.parameters(name)
        if not before:  # the manual names it, and does not show how it is called
            continue
        positional = [each for each in before if each[1] in POSITIONAL]
        assert now[: len(positional)] == positional, name
        added = [each for each in now if each not in before]
        assert all(each[1].startswith("VAR") or each[2] is not True for each in added), f"{name} requires {added}"
        if name not in released("keywords"):  # those are tried one by one below
            assert [each for each in before if each not in now] == [], name


@pytest.mark.parametrize("command", released("command"))
def test_commands_and_their_flags(command):
    before, now = released("command")[command], surface.flags()[command]
    for flag, (count, required, choices) in before.items():
        # What had to be given may now be left out.
        assert now[flag][0] in (count, count or "?") and now[flag][1] <= required, flag
        assert not now[flag][2] or set(choices) <= set(now[flag][2]), flag
    assert not [flag for flag, (_, required, _) in now.items() if required and flag not in before]


@pytest.mark.parametrize("function", ["probe", "retrieve", "pretrain"])
def test_every_keyword_is_taken_with_its_default(function, tmp_path):
    """The call gets as far as the dataset."""
    import cmc_eval

    defaults = released("keywords")[function]
    if function == "pretrain":
        defaults = defaults | {"resume": False, "save_every": 500, "log_every": 50, "probe_every": None}
        defaults |= {"callbacks": (), "report_to": "none", "device": None, "workers": None, "cache_dir": None}
    first = cmc_eval.CMCConfig() if function == "pretrain" else "any"
    with pytest.raises(cmc_eval.InputError, match=r"no/such/set does not exist"):
        getattr(cmc_eval, function)(first, "./no/such/set", out=tmp_path / "out", **defaults)


def test_no_two_classes_share_a_name():
    root = Path(__file__).parents[2]
    source = "".join(file.read_text() for folder in ("src", "spaces_app") for file in (root / folder).rglob("*.py"))
    counts = Counter(re.findall(r"^class _?(\w+)", source, re.MULTILINE))
    assert [name for name, count in counts.items() if count > 1] == []
