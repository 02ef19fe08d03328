"""Add dipoles of a four-shell sphere to real recordings, and count those that detect spares."""

from collections import defaultdict
from collections.abc import Callable

import mne
import numpy as np

from benchmarks.accuracy_kit import command_line, recordings
from nasion.jobs import find_faults
from nasion.options import Options
from nasion.recording import open_recording
from nasion.spans import merge, to_mask

PEAKS = (100e-6, 400e-6, 1500e-6)  # volts, at the electrode that gets most
# Of the scalp's radius. The brain's shell ends at 0.9.
SOURCES = {"shallow radial": (0.85, True), "shallow tangential": (0.85, False), "deep": (0.6, True)}


def _bell(times: np.ndarray, middle: float, width: float) -> np.ndarray:
    return np.exp(-(((times - middle) / width) ** 2))


EVENTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "spikes": lambda t: _bell(t % 4, 1, 0.01) - 0.3 * _bell(t % 4, 1.15, 0.07),
    "polyspikes": lambda t: np.sin(2 * np.pi * 18 * t) ** 3 * _bell(t % 5, 2, 0.15),
    "absence": lambda t: (_bell(t % 0.33, 0.05, 0.015) - _bell(t % 0.33, 0.2, 0.07) / 2) * (t > 5),
    "seizure": lambda t: (2 * (30 * np.sqrt(t) % 1) - 1) * _bell(t, t[-1] / 2, t[-1] / 5),
    "fast activity": lambda t: np.sin(2 * np.pi * 35 * t) * (abs(t - 8) < 3),
    "slow waves": lambda t: _bell(t % 6, 2, 0.25) - 0.6 * _bell(t % 6, 2.6, 0.35),
}


def dipole_field(info: mne.Info, row: int, eccentricity: float, radial: bool) -> np.ndarray:
    """Return what each electrode gets of a dipole beneath one of them, with a peak of 1."""
    radius, origin, _ = mne.bem.fit_sphere_to_headshape(info, units="m")
    positions = np.array([channel["loc"][:3] for channel in info["chs"]]) - origin
    outward = positions / np.linalg.norm(positions, axis=1, keepdims=True)
    on_sphere = info.copy()
    for channel, position in zip(on_sphere["chs"], origin + radius * outward, strict=True):
        channel["loc"][:3], channel["loc"][3:] = position, 0
    place = {"rr": [origin + eccentricity * radius * outward[row]], "nn": [outward[row]]}
    source = mne.setup_volume_source_space(pos={key: np.array(x) for key, x in place.items()})
    sphere = mne.make_sphere_model(origin, radius)
    gain = mne.make_forward_solution(on_sphere, None, source, sphere, meg=False)["sol"]["data"]
    field = gain @ (outward[row] if radial else np.cross(outward[row], [0.6, 0.8, 0.1]))
    return field / abs(field).max()


def repaired_cells(data: np.ndarray, info: mne.Info) -> np.ndarray:
    """Return the mask of what `detect=true` would rebuild."""
    options = Options()
    found = find_faults(open_recording(mne.io.RawArray(data, info), options), options)
    faults = found.to_act_on(options.detect_kinds)
    return to_mask(merge(*(fault.spans for fault in faults)), data.shape)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--quick", action="store_true", help="one size, and 20 s of each recording")
    given, rng, spared = parser.parse_args(), np.random.default_rng(0), defaultdict(list)
    for name, raw in recordings(given.folder):
        raw.crop(0, min(20 if given.quick else 40, raw.times[-1]))
        data = raw.get_data()
        sound = ~repaired_cells(data, raw.info)
        for source, placing in SOURCES.items():
            for peak in PEAKS[1:2] if given.quick else PEAKS:
                field = dipole_field(raw.info, rng.integers(len(data)), *placing)
                for kind, wave in EVENTS.items():
                    event = peak * np.outer(field, wave(raw.times))
                    reached = sound & (abs(event) > abs(event).max() / 4)
                    kept = not repaired_cells(data + event, raw.info)[reached].any()
                    groups = name, source, f"{peak * 1e6:.0f} µV", kind, "all"
                    for group in enumerate(groups):
                        spared[group].append(kept)
    for (_, label), values in sorted(spared.items(), key=lambda item: item[0][0]):
        print(f"{label:20} {sum(values):4} of {len(values):4} spared {np.mean(values):7.1%}")


if __name__ == "__main__":
    main()
