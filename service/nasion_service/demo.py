"""`make demo`: hide a good channel, have the service rebuild it, and compare with the truth."""

import sys
from pathlib import Path

import mne
import numpy as np

from nasion.atomic import staging
from nasion.errors import InputError
from nasion.options import RepairOptions
from nasion.recording import open_recording, simulate
from nasion_service.cli.console import describe
from nasion_service.client.client import Client
from nasion_service.launch import ServerProcess

OUTPUT = Path("demo-output")
COMPARED_SECONDS = 120


def demo(source: Path | None) -> None:
    OUTPUT.mkdir(exist_ok=True)
    if source is None:
        source = OUTPUT / "simulated_raw.fif"
        simulate(60, n_channels=32).save(source, overwrite=True, verbose="error")
        print("No FILE=… was given, so this recording is simulated: its errors are not real ones.")
    truth = open_recording(source, RepairOptions())
    good = [row for row in range(len(truth.names)) if row not in truth.bad_rows]
    row = max(good, key=lambda row: truth.positions[row, 2])  # nearest the crown
    name = truth.names[row]
    print(f"Starting the service, and marking the good channel {name} of {source.name} as bad…")
    with (
        staging() as folder,
        ServerProcess(Path(folder, "data"), Path(folder, "log"), "--no-dashboard") as server,
        Client(server.url) as client,
    ):
        job = client.wait(client.submit(source, bad_channels=[name]))
        result = client.download(job, OUTPUT, overwrite=True)[0]
        client.report(job, report := OUTPUT / "report.html")
    print(*describe(job["summary"]), sep="\n")

    start, stop = truth.pieces[0]
    stop = min(stop, start + round(COMPARED_SECONDS * truth.sfreq))
    repair = open_recording(result, RepairOptions())
    recorded, rebuilt = truth.read(start, stop), repair.read(start, stop)[repair.row(name)]
    reference = recorded[[other for other in good if other != row]].mean(axis=0)
    pair = np.nan_to_num([rebuilt - recorded[row], recorded[row] - reference])
    band = (0.5, min(45, 0.4 * truth.sfreq))
    error, signal = mne.filter.filter_data(pair, truth.sfreq, *band, verbose="error").std(axis=1)
    print(
        f"Against the real {name}, the repair is off by {1e6 * error:.3g} µV "
        f"(NMSE {(error / signal) ** 2:.2g}; 0 is perfect, 1 is a guess)."
    )
    print(f"Wrote {result}")
    print(f"Wrote {report}: open it in a browser to see the repair.")


if __name__ == "__main__":
    try:
        demo(Path(sys.argv[1]) if sys.argv[1:] else None)
    except (InputError, OSError) as fault:
        sys.exit(f"nasion: {fault}")
