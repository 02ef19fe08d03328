"""MNE's objects as the files that travel, and back. MNE is imported only once it is needed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from nasion.atomic import staging
from nasion.options import Options

if TYPE_CHECKING:
    import mne

    Instance: TypeAlias = mne.io.BaseRaw | mne.BaseEpochs
    Source: TypeAlias = str | os.PathLike[str] | Instance

EPOCHS_ENDING = "-epo.fif"


@contextmanager
def as_files(recording: "Source") -> Iterator[list[Path]]:
    import mne

    from nasion.recording import recording_files, write_to_send

    if isinstance(recording, str | os.PathLike):
        yield recording_files(Path(recording))
        return
    ending = EPOCHS_ENDING if isinstance(recording, mne.BaseEpochs) else "_raw.fif"
    with staging() as folder:
        path = Path(folder) / f"recording{ending}"
        write_to_send(recording, path)
        yield recording_files(path)


@contextmanager
def calibration_file(calibration: Any, options: Options) -> Iterator[list[Path]]:
    """The file to send for a `calibration`, if any. A recording is large, so it is learnt here."""
    if calibration is None or (isinstance(calibration, str) and not calibration):
        yield []
        return
    from nasion.api import as_calibration

    with staging() as folder:
        yield [as_calibration(calibration, options).save(Path(folder, "sent.calibration"))]


def read_fif(path: Path, preload: bool) -> "Instance":
    import mne

    from nasion.recording import with_true_names

    if path.name.endswith(EPOCHS_ENDING):
        return with_true_names(mne.read_epochs(path, proj=False, verbose="error"))
    raw = mne.io.read_raw_fif(path, allow_maxshield="yes", preload=preload, verbose="error")
    return with_true_names(raw)
