"""A program that was written against a release keeps working: nothing that it had goes or changes.

A list in released/ is made once, with that release on the path: `python tests/surface.py > LIST`.
"""

import json
from pathlib import Path

import pytest

from surface import surface

RELEASES = sorted(Path(__file__).with_name("released").glob("surface-*.json"))


def breaks(released, present):
    """Anything may be added, except what an old program would have to give."""
    found = {
        fact: f"was {value!r}, is {present.get(fact, 'gone')!r}"
        for fact, value in released.items()
        if present.get(fact, "gone") != value and " needs " not in fact
    }
    for fact in present.keys() - released.keys():
        owner, _, _ = fact.partition(" needs ")
        if owner != fact and owner in released:
            found[fact] = "is new"
    return found


def test_all_that_was_released_is_there_unchanged():
    present = surface()

    assert RELEASES
    for release in RELEASES:
        assert breaks(json.loads(release.read_text()), present) == {}


@pytest.mark.parametrize(
    ("present", "broken"),
    [
        ({"f": True, "f(x)": 1, "f(y)": 2, "g": True, "g needs z": True}, set()),
        ({"f": True}, {"f(x)"}),
        ({"f": True, "f(x)": 2}, {"f(x)"}),
        ({"f": True, "f(x)": 1, "f needs y": True}, {"f needs y"}),
    ],
    ids=["added", "gone", "changed", "required"],
)
def test_additions_pass_and_all_else_fails(present, broken):
    assert set(breaks({"f": True, "f(x)": 1}, present)) == broken
