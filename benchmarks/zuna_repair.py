"""A default ZUNA1.1 repair of a minute, at full size, against upstream's default.

    OMP_NUM_THREADS=1 python -m benchmarks.zuna_repair

Upstream draws, with 50 steps in float32, and nasion takes the mean. nasion's repair is timed whole,
from loading the weights to its self-check. The two draws are worked out, from the encoder and two
decoder steps on one window.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import nasion.zuna
from benchmarks import network, upstream
from benchmarks.random_weights import write_checkpoint
from benchmarks.upstream_worker import now
from nasion.recording.simulation import simulate
from nasion.zuna.recipes import WINDOW_SECONDS
from nasion.zuna.runner import Runner, random_window

SECONDS, N_CHANNELS, BAD, TIMED_STEPS = 60, 32, "C3,Pz,F4", 2


def count_windows(raw: object, tiny: Path, **options: object) -> int:
    """Return how many windows a repair runs, with their overlap and the self-check."""
    with mock.patch.object(Runner, "run", autospec=True, side_effect=Runner.run) as run:
        nasion.reconstruct(raw, model=tiny, bad_channels=BAD, **options)
    return sum(len(call.args[1]) for call in run.call_args_list)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(network.machine())
    if not upstream.install():
        return
    raw, window = simulate(SECONDS, 256, N_CHANNELS), random_window(N_CHANNELS)
    with TemporaryDirectory() as name:
        full = write_checkpoint(Path(name, "full"), size="full")
        n_drawn = count_windows(raw, write_checkpoint(Path(name, "tiny")), steps=1)
        start = now()
        summary = nasion.reconstruct(raw, model=full, bad_channels=BAD).summary
        mean, precision = now() - start, summary["precision"]
        ours = network.our_stages(nasion.zuna.load(full, precision=precision), window, TIMED_STEPS)
        theirs = upstream.stages(full, [window], TIMED_STEPS)
        runs = network.take_turns({upstream.NAME: theirs, precision: ours}, TIMED_STEPS)
    peer = SECONDS / WINDOW_SECONDS * runs[upstream.NAME].seconds
    rows = {
        f"{upstream.NAME}, a draw in float32": peer,
        f"nasion, a draw in {precision}, {n_drawn} windows": n_drawn * runs[precision].seconds,
        f"nasion, the default in {precision}": mean,
    }
    for label, seconds in rows.items():
        print(f"{label:45}{seconds:7.0f} s {peer / seconds:6.1f} times")


if __name__ == "__main__":
    main()
