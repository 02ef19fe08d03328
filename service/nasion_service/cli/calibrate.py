"""`nasion calibrate`: learn from one recording, and write the calibration's file."""

from pathlib import Path
from typing import Any

from nasion.api import calibrate
from nasion_service.cli.console import say


def run_calibrate(input: Path, output: Path, **options: Any) -> int:
    calibration = calibrate(input, **options)
    say(
        f"Learnt {len(calibration.channels)} channels from {calibration.seconds:.0f} s.",
        *(f"Warning: {warning}" for warning in calibration.warnings),
        f"Wrote {calibration.save(output)}",
    )
    return 0
