"""An output folder of ledger format 1, as the first release left it."""

import json
import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

from nasion_service.cli import main

RELEASED = Path(__file__).parent / "released/ledger-1"
# The ledger holds digests of its input's path and time, so both must be as they were.
PLACE, INPUT_TIME = Path("/tmp/nasion-ledger-1"), 10**18
COMMAND = ["reconstruct", str(PLACE / "study"), "-o", str(PLACE / "repaired")]


@pytest.fixture
def output():
    with FileLock(PLACE.with_suffix(".lock")):
        shutil.rmtree(PLACE, ignore_errors=True)
        shutil.copytree(RELEASED, PLACE)
        [entry] = PLACE.glob("repaired/.nasion/*.json")
        _, written = json.loads(entry.read_text())["stamp"]
        os.utime(PLACE / "study/a_raw.fif", ns=(INPUT_TIME, INPUT_TIME))
        os.utime(PLACE / "repaired/a_raw.fif", ns=(written, written))
        yield PLACE / "repaired/a_raw.fif"
        shutil.rmtree(PLACE)


def test_the_same_request_is_made_again_by_todays_method_and_then_skipped(output, capsys):
    assert [main([*COMMAND, "--bad-channels=Fz"]) for _ in range(2)] == [0, 0]

    said = capsys.readouterr().out
    assert said.startswith("Made again: nasion's method changed.") and "already done" in said


def test_an_output_that_was_edited_since_is_kept(output, capsys):
    output.write_text("edited")

    assert main([*COMMAND, "--bad-channels=Fz"]) == 1

    assert "--overwrite" in capsys.readouterr().err and output.read_text() == "edited"


def test_its_output_is_known_as_ours_and_replaced_without_overwrite(output, capsys):
    assert main([*COMMAND, "--bad-channels=F3"]) == 0

    assert "Rebuilt F3" in capsys.readouterr().out
