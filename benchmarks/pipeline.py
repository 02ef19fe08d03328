"""What the stages and the service cost, and what a second actor gains."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import nasion
from benchmarks.random_weights import write_checkpoint
from benchmarks.recordings import BAD, write_recording
from nasion.executors import Canceled, ThreadExecutor
from nasion.jobs import make_request, reconstruct
from nasion.recording.simulation import simulate
from nasion.zuna.inference import matrices
from nasion_service import Client
from nasion_service.launch import ServerProcess


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def medians(repeats: int, *actions: Callable[[], object]) -> list[float]:
    """Time the actions in turn, so that a slow spell of the machine falls on all alike."""
    rounds = [[seconds(action) for action in actions] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def through_the_service(folder: Path, steps: int, repeats: int) -> None:
    weights = write_checkpoint(folder / "zuna", size="full")
    simulate(60, 1000, 64).save(minute := folder / "minute_raw.fif", verbose="error")
    simulate(5, 256, 12).save(window := folder / "window_raw.fif", verbose="error")
    zuna = {"bad_channels": "Cz", "steps": steps, "check": False}

    def here(path: Path, **options: object) -> None:
        nasion.reconstruct(path, **options).save(folder / "here_raw.fif", overwrite=True)

    flags = ["--no-dashboard", f"--model=full={weights}"]
    with (
        ServerProcess(folder / "a", folder / "log", *flags) as server,
        Client(server.url) as client,
    ):

        def served(path: Path, **options: object) -> None:
            client.download(client.submit(path, **options), folder, overwrite=True)

        pairs = {
            "kriging, 1 min of 64 channels": [
                partial(run, minute, bad_channels=BAD) for run in (here, served)
            ],
            f"ZUNA1.1, 5 s of 12 channels, {steps} steps": [
                partial(here, window, model=weights, **zuna),
                partial(served, window, model="full", **zuna),
            ],
        }
        print("In process, and through the warm service with upload and download")
        for name, pair in pairs.items():
            medians(1, *pair)
            local, remote = medians(repeats, *pair)
            gap = f"{remote - local:+.2f} s, ratio {remote / local:.2f}"
            print(f"  {name:40}{local:6.2f} s {remote:6.2f} s ({gap})")


def two_actors(folder: Path, minutes: int, repeats: int) -> None:
    source = write_recording(folder / "source_raw.fif", minutes)
    times = []
    for actors in (1, 2):
        flags = ["--no-dashboard", f"--cpu-actors={actors}"]
        data, log = folder / f"actors-{actors}", folder / "log"
        with ServerProcess(data, log, *flags) as server, Client(server.url) as client:
            tries = [_segments_seconds(client, source) for _ in range(repeats + 1)]
        times.append(statistics.median(tries[1:]))
    print(f"Preparing {minutes} min of 64 channels at 1000 Hz for ZUNA1.1")
    print(
        f"  one CPU actor {times[0]:.1f} s, two {times[1]:.1f} s: {times[0] / times[1]:.2f} times"
    )


def _segments_seconds(client: Client, source: Path) -> float:
    job = client.submit(source, kind="preprocess", bad_channels=BAD)
    seen = [(time.perf_counter(), state["progress"]["stage"]) for state in client.watch(job)]
    client.delete(job)
    first, *_, last = (index for index, (_, stage) in enumerate(seen) if stage == "segments")
    return seen[last + 1][0] - seen[first][0]


def stage_costs(folder: Path, repeats: int) -> None:
    """The model's own input stands in for its output, which finishing does not mind."""
    options = {"model": write_checkpoint(folder / "tiny"), "bad_channels": BAD}
    job = make_request(
        "reconstruct", write_recording(folder / "stages_raw.fif", 1), "float32", options
    )
    with mock.patch.object(ThreadExecutor, "map", side_effect=Canceled) as map_, suppress(Canceled):
        reconstruct(job, ThreadExecutor())  # as far as its segments
    _, work = map_.call_args.args
    prepare = partial(work.function, work.segments[len(work.segments) // 2])
    epochs, finish = prepare()
    stages = prepare, partial(finish, matrices(epochs, "eeg_tokens"))
    preparing, finishing = (1000 * s / len(epochs) for s in medians(5 * repeats, *stages))
    print("For each 5 s window of a ZUNA repair, 64 channels at 1000 Hz")
    print(f"  prepare {preparing:.0f} ms, finish {finishing:.0f} ms, ", end="")
    print(f"{epochs.nbytes / len(epochs) / 1e6:.2f} MB to the model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="shorter recordings, one repeat")
    quick = parser.parse_args().quick
    repeats = 1 if quick else 3
    with tempfile.TemporaryDirectory() as name:
        stage_costs(Path(name), repeats)
        through_the_service(Path(name), 2 if quick else 5, repeats)
        two_actors(Path(name), 5 if quick else 10, repeats)


if __name__ == "__main__":
    main()
