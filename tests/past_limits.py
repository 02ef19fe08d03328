"""Small inputs that lie just past each default limit, for Python and for HTTP alike."""

import zipfile

import mne
import numpy as np

from nasion.recording.simulation import simulate

NAMES = ["Fp1", "Fp2", "F3", "F4", "C3", "C4", "P3", "P4", "Cz", "Pz"]


def edf(folder, record_seconds, samples_per_record, n_records):
    """An EDF of noise whose header alone decides its rate and its length."""

    def fields(*pairs):
        return "".join(str(value).ljust(width) for value, width in pairs)

    count = len(NAMES)
    header = fields((0, 8), ("X", 80), ("X", 80), ("01.01.20", 8), ("00.00.00", 8))
    header += fields((256 * (count + 1), 8), ("", 44), (n_records, 8), (record_seconds, 8))
    header += fields((count, 4), *((name, 16) for name in NAMES))
    ranges = [(value, 8) for value in ("uV", -500, 500, -32768, 32767)]
    for field in [("", 80), *ranges, ("", 80), (samples_per_record, 8), ("", 32)]:
        header += fields(field) * count
    size = count * samples_per_record * n_records
    samples = np.random.default_rng(0).integers(-2000, 2000, size, "<i2")
    (path := folder / "a.edf").write_bytes(header.encode() + samples.tobytes())
    return path


def fif(folder, raw):
    raw.save(path := folder / "a_raw.fif")
    return path


def many_channels(folder, count=1025):
    directions = np.random.default_rng(0).normal(size=(count, 3))
    positions = 0.09 * np.abs(directions) * np.sign(directions) ** [1, 1, 0]
    positions /= np.linalg.norm(directions, axis=1, keepdims=True)
    names = [f"X{number}" for number in range(count)]
    raw = mne.io.RawArray(np.zeros((count, 20)), mne.create_info(names, 100, "eeg"))
    places = dict(zip(names, positions, strict=True))
    return fif(folder, raw.set_montage(mne.channels.make_dig_montage(places, coord_frame="head")))


def nan_runs(count, seconds=120):
    """A Raw in which the first samples of each channel are NaN by turns, `count` in all."""
    raw = simulate(seconds)
    data, numbers = raw.get_data(), np.arange(count)
    turn, row = np.divmod(numbers, len(data))
    data[row, 2 * turn + 7 * row] = np.nan
    return mne.io.RawArray(data, raw.info)


def spans_on_all_channels(folder):
    """5,264 stretches of 19 channels are 100,016 spans."""
    stretches = ",".join(f"{start / 128}-{(start + 0.5) / 128}" for start in range(5264))
    return fif(folder, simulate(60)), {"bad_spans": stretches}


def many_members(folder, count=4001):
    with zipfile.ZipFile(path := folder / "a.zip", "w") as archive:
        archive.write(edf(folder, 1, 256, 5), "a.edf")
        for number in range(count - 1):
            archive.writestr(f"{number}.log", "")
    return path


def swelling(folder):
    """Half a megabyte that unpacks to 501."""
    with (
        zipfile.ZipFile(path := folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("a.edf", "w") as member,
    ):
        for _ in range(501):
            member.write(bytes(1_000_000))
    return path


def promising_too_much(folder):
    """A zip whose directory says that its one small member takes 50,001 MB."""
    with zipfile.ZipFile(path := folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(edf(folder, 1, 256, 5), "a.edf")
        archive.getinfo("a.edf").file_size = 50_001_000_000
    return path


#: By name: the flag that the refusal must name, and what makes the file and the job's options.
PAST_LIMITS = {
    "100001 Hz": ("--max-sfreq", lambda folder: (edf(folder, 1, 100_001, 1), {})),
    "2.56 GHz": ("--max-sfreq", lambda folder: (edf(folder, "1e-7", 256, 20), {})),
    "9.9 Hz": ("--min-sfreq", lambda folder: (edf(folder, 10, 99, 50), {})),
    "0.002 Hz": ("--min-sfreq", lambda folder: (edf(folder, 128_000, 256, 1), {})),
    "337 h": ("--max-hours", lambda folder: (edf(folder, 60_660, 256, 20), {})),
    "1025 channels": ("--max-channels", lambda folder: (many_channels(folder), {})),
    "marked spans": ("--max-spans", spans_on_all_channels),
    "NaN spans": ("--max-spans", lambda folder: (fif(folder, nan_runs(100_001)), {})),
    "4001 members": ("--max-zip-members", lambda folder: (many_members(folder), {})),
    "swelling zip": ("--max-compression", lambda folder: (swelling(folder), {})),
    "50001 MB": ("--max-unpacked-mb", lambda folder: (promising_too_much(folder), {})),
    "1001 steps": ("--max-steps", lambda folder: (edf(folder, 1, 256, 5), {"steps": 1001})),
}
