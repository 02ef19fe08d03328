"""Find faults that were put into real recordings, beside PyPREP's NoisyChannels."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import mne
import numpy as np
from cachetools import LRUCache, cached
from pyprep import NoisyChannels

import nasion
from benchmarks.accuracy_kit import command_line, recordings
from benchmarks.spoiling import KINDS, spoil

SIZES = (0, 0.5, 1)


def with_nasion(raw: mne.io.BaseRaw) -> set[str]:
    """Every suspect but bursts."""
    return {suspect["channel"] for suspect in _suspects(raw) if suspect["kind"] != "bursts"}


def with_spans(raw: mne.io.BaseRaw) -> set[str]:
    """Also the channels whose bursts fill a tenth of the time: dropouts and pops are spans."""
    seconds: Counter = Counter()
    for suspect in _suspects(raw):
        seconds[suspect["channel"]] += suspect["seconds"] if suspect["kind"] == "bursts" else np.inf
    return {channel for channel, faulty in seconds.items() if faulty >= raw.times[-1] / 10}


def as_repaired(raw: mne.io.BaseRaw) -> set[str]:
    """The same without what is only listed: hum, and what is doubtful."""
    listed = ("hum", "doubtful")
    return with_spans(raw) & {x["channel"] for x in _suspects(raw) if x["kind"] not in listed}


@cached(LRUCache(1), key=lambda raw: raw.get_data().tobytes())
def _suspects(raw: mne.io.BaseRaw) -> list[dict]:
    return nasion.reconstruct(raw, check=False).summary["suspects"]


def with_pyprep(raw: mne.io.BaseRaw) -> set[str]:
    finder = NoisyChannels(raw.copy(), random_state=0)
    # Its last step, RANSAC, refuses to run on too few channels; the earlier findings stand.
    with suppress(OSError):
        finder.find_all_bads()
    return set(map(str, finder.get_bads()))


TOOLS = {
    "nasion": with_nasion,
    "+ spans": with_spans,
    "repairs": as_repaired,
    "PyPREP": with_pyprep,
}


def spoiled(raw: mne.io.BaseRaw) -> Iterator[tuple[mne.io.BaseRaw, dict[str, str]]]:
    """Yield copies that hold every kind at every size, on about an eighth of the channels each."""
    rng = np.random.default_rng(0)
    faults = [(kind, size) for kind in KINDS for size in SIZES]
    copies = np.ceil(len(faults) / max(2, round(len(raw.ch_names) / 8)))
    for chosen in np.array_split(rng.permutation(len(faults)), copies):
        yield spoil(raw, [faults[index] for index in chosen], rng)


def f1(found: Counter, put: Counter, kinds: tuple[str, ...], alarms: tuple[str, ...]) -> float:
    hits = sum(found[kind] for kind in kinds)
    return (
        2 * hits / (hits + sum(map(found.__getitem__, alarms)) + sum(map(put.__getitem__, kinds)))
    )


def main() -> None:
    put: Counter = Counter()
    found: dict[str, Counter] = {tool: Counter() for tool in TOOLS}
    print(f"{'alarms, untouched':28}", *(f"{tool:>7}" for tool in TOOLS))
    for name, raw in recordings(command_line(__doc__).parse_args().folder):
        untouched = {tool: find(raw) for tool, find in TOOLS.items()}
        print(f"{name:28}", *(f"{len(alarms):7}" for alarms in untouched.values()), flush=True)
        for copy, kinds in spoiled(raw):
            put.update(kinds.values())
            for tool, find in TOOLS.items():
                causes = dict.fromkeys(untouched[tool], "old") | kinds
                found[tool].update(causes.get(channel, "new") for channel in find(copy))
    print(f"\n{'share found':28}", *(f"{tool:>7}" for tool in TOOLS))
    for kind in KINDS:
        print(f"{kind:28}", *(f"{hits[kind] / put[kind]:7.2f}" for hits in found.values()))
    # The untouched recordings have faults of their own, and PyPREP does not look for bridges.
    for label, scored, alarms in (
        ("F1", KINDS, ("old", "new")),
        ("F1, new alarms only", KINDS, ("new",)),
        ("F1, and without bridges", KINDS[:-1], ("new",)),
    ):
        print(f"{label:28}", *(f"{f1(hits, put, scored, alarms):7.3f}" for hits in found.values()))


if __name__ == "__main__":
    main()
