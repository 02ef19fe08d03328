"""Find faults that were put into real recordings, beside PyPREP's NoisyChannels."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import mne
import numpy as np
from pyprep import NoisyChannels

import nasion
from benchmarks.accuracy_kit import folder_from_command_line, recordings
from benchmarks.faults import KINDS, spoil

SIZES = (0, 0.5, 1)


def with_nasion(raw: mne.io.BaseRaw) -> set[str]:
    suspects = nasion.reconstruct(raw, check=False).summary["suspects"]
    return {suspect["channel"] for suspect in suspects if suspect["kind"] != "bursts"}


def with_pyprep(raw: mne.io.BaseRaw) -> set[str]:
    finder = NoisyChannels(raw.copy(), random_state=0)
    # Its last step, RANSAC, refuses to run on too few channels; the earlier findings stand.
    with suppress(OSError):
        finder.find_all_bads()
    return set(map(str, finder.get_bads()))


TOOLS = {"nasion": with_nasion, "PyPREP": with_pyprep}


def spoiled(raw: mne.io.BaseRaw) -> Iterator[tuple[mne.io.BaseRaw, dict[str, str]]]:
    """Yield copies that hold every kind at every size, on about an eighth of the channels each."""
    rng = np.random.default_rng(0)
    faults = [(kind, size) for kind in KINDS for size in SIZES]
    copies = np.ceil(len(faults) / max(2, round(len(raw.ch_names) / 8)))
    for chosen in np.array_split(rng.permutation(len(faults)), copies):
        yield spoil(raw, [faults[index] for index in chosen], rng)


def f1(found: Counter, put: Counter, kinds: tuple[str, ...]) -> float:
    hits = sum(found[kind] for kind in kinds)
    return 2 * hits / (hits + found[None] + sum(put[kind] for kind in kinds))


def main() -> None:
    put: Counter = Counter()
    found: dict[str, Counter] = {tool: Counter() for tool in TOOLS}  # by kind; None for no fault
    print(f"{'alarms, untouched':18}", *(f"{tool:>7}" for tool in TOOLS))
    for name, raw in recordings(folder_from_command_line(__doc__)):
        print(f"{name:18}", *(f"{len(find(raw)):7}" for find in TOOLS.values()), flush=True)
        for copy, kinds in spoiled(raw):
            put.update(kinds.values())
            for tool, find in TOOLS.items():
                found[tool].update(map(kinds.get, find(copy)))
    print(f"\n{'share found':18}", *(f"{tool:>7}" for tool in TOOLS))
    for kind in KINDS:
        print(f"{kind:18}", *(f"{hits[kind] / put[kind]:7.2f}" for hits in found.values()))
    print(f"{'other alarms':18}", *(f"{hits[None]:7}" for hits in found.values()))
    # PyPREP does not look for bridges.
    for label, scored in (("F1", KINDS), ("F1 without bridges", KINDS[:-1])):
        print(f"{label:18}", *(f"{f1(hits, put, scored):7.3f}" for hits in found.values()))


if __name__ == "__main__":
    main()
