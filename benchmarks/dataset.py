"""How opening a dataset grows with a file's size, beside reading it whole with pyarrow."""

import json
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pyarrow as pa

import nasion
from nasion.recording.simulation import simulate


def write_long(path: Path, windows: int, n_channels: int = 19) -> Path:
    """Write a file of epochs that repeats one simulated minute."""
    reader = nasion.preprocess(simulate(60, 256, n_channels))
    minute, metadata = reader.read_next_batch(), reader.schema.metadata
    info = json.loads(metadata[b"info"]) | {"n_epochs": windows}
    schema = reader.schema.with_metadata(metadata | {b"info": json.dumps(info)})
    column = schema.get_field_index("window")
    numbers = np.arange(windows, dtype=np.int32).reshape(-1, len(minute))
    batches = (minute.set_column(column, "window", pa.array(part)) for part in numbers)
    nasion.write_windows(pa.RecordBatchReader.from_batches(schema, batches), path)
    return path


def report(path: Path) -> None:
    dataset = nasion.EpochDataset(path)
    picks = iter(np.random.default_rng(0).integers(len(dataset), size=20))
    calls = {
        "open": lambda: nasion.EpochDataset(path),
        "random item": lambda: dataset[next(picks)],
        "pyarrow read_all": lambda: pa.ipc.open_file(pa.OSFile(str(path))).read_all(),
    }
    times = {name: np.median(timeit.repeat(f, number=1, repeat=20)) for name, f in calls.items()}
    listed = ", ".join(f"{name} {seconds * 1000:.2f} ms" for name, seconds in times.items())
    print(f"{len(dataset)} windows, {path.stat().st_size / 1e6:.0f} MB: {listed}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for windows in (720, 7200):
            report(write_long(Path(folder) / f"{windows}.arrow", windows))
