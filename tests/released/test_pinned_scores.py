"""Each task and protocol gives its pinned scores, which change only with a line in CHANGELOG.md.

New keys may appear; none may go.
"""

import json
from pathlib import Path

import pytest

from tests.released.pinned_cases import CASES, pinned_part

PINNED = json.loads((Path(__file__).parent / "pinned_scores.json").read_text())


def assert_holds(now, before, tolerance, place=""):
    if isinstance(before, dict):
        for key, part in before.items():
            assert_holds(now[key], part, tolerance, f"{place}/{key}")
    elif place.startswith("/keys"):
        assert set(before) <= set(now), place
    elif isinstance(before, list):
        for index, (ours, theirs) in enumerate(zip(now, before, strict=True)):
            assert_holds(ours, theirs, tolerance, f"{place}/{index}")
    elif isinstance(before, float) and not place.endswith(("l2", "learning_rate")):
        assert now == pytest.approx(before, abs=tolerance), place
    else:
        assert now == before, place


@pytest.mark.parametrize("case", CASES)
def test_a_seeded_run(case, tmp_path):
    # Another CPU rounds differently, which can move a few pixels of a trained head's masks.
    tolerance = 1e-3 if case.startswith("masks") else 1e-9
    assert_holds(json.loads(json.dumps(pinned_part(CASES[case](tmp_path)))), PINNED[case], tolerance)
