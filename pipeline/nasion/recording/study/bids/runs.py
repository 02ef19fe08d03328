"""The runs of a dataset, and where each one's repair goes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mne
import mne_bids

from nasion.errors import InputError
from nasion.recording.output.repaired import Writable
from nasion.recording.quiet import refusing
from nasion.recording.study.bids.derivative import DESCRIPTION, write_run
from nasion.recording.study.bids.reading import Source
from nasion.recording.study.bids.sidecars import Sidecars, read_json
from nasion.recording.study.folders import LeftOut

_EXTENSIONS = (".vhdr", ".edf", ".bdf", ".set", ".fif")
_BESIDE_THEM = (".json", ".vmrk", ".eeg", ".fdt")


@dataclass(frozen=True)
class Run:
    source: Source
    derived: mne_bids.BIDSPath

    def open(self) -> mne.io.BaseRaw:
        return self.source.read()[0]

    def write(self, result: Writable, summary: dict[str, Any]) -> list[Path]:
        return write_run(self.source, self.derived, result.inst, summary)


def find_runs(
    root: Path, output: Path, extension: str | None, left_out: list[LeftOut]
) -> list[Run]:
    """Without an extension, each run keeps its own."""
    with refusing(f"{root.name} cannot be read as BIDS", "Check it with the BIDS validator."):
        _require_derivative(output)
        runs, sidecars = [], Sidecars(root)
        for path in sorted(
            [*root.glob("sub-*/eeg/*_eeg.*"), *root.glob("sub-*/ses-*/eeg/*_eeg.*")]
        ):
            suffix = path.suffix.lower()
            if suffix in _BESIDE_THEM or path.name.startswith("."):
                continue
            if suffix not in _EXTENSIONS:
                left_out.append(LeftOut(path, "is in a format that BIDS does not allow for EEG"))
                continue
            source = mne_bids.get_bids_path_from_fname(path.absolute(), check=False)
            if int(source.split or 1) == 1:
                derived = source.copy().update(
                    root=output,
                    split=None,
                    description=f"{source.description or ''}nasion",
                    extension=(extension or suffix).replace(".fif", ".vhdr"),  # BIDS has no FIF
                )
                runs.append(Run(Source(source, sidecars.inherited_by(path)), derived))
        return runs


def _require_derivative(output: Path) -> None:
    if (output / DESCRIPTION).exists():
        makers = read_json(output / DESCRIPTION).get("GeneratedBy", [])
        if [maker.get("Name") for maker in makers] != ["nasion"]:
            raise InputError(
                f"{output.name} is a BIDS dataset that nasion did not make. Give another output "
                "folder, such as derivatives/nasion."
            )
