"""Files made and taken apart without nasion, so that its patches can be held against them."""

import h5py
import numpy as np
import scipy.io

from nasion.recording.simulation import simulate

_FIELDS = {
    **{"label": 16, "transducer": 80, "unit": 8, "physical_min": 8, "physical_max": 8},
    **{"digital_min": 8, "digital_max": 8, "filter": 80, "samples": 8, "reserved": 32},
}
NUMBERS = {"INT_16": "<i2", "INT_32": "<i4", "IEEE_FLOAT_32": "<f4"}
RANGE = ("physical_min", "physical_max", "digital_min", "digital_max")


def eeg(seconds, sfreq):
    """The names and microvolts of eight channels, among them F3 and Fz."""
    raw = simulate(seconds, sfreq, 8)
    return raw.ch_names, raw.get_data() * 1e6


def signal(label, values, limit=3200, digital=32767, unit="uV"):
    """`values` are [records, samples in a record]."""
    stored = np.rint(np.asarray(values) / limit * digital).clip(-digital, digital).astype(int)
    fields = dict(zip(RANGE, (-limit, limit, -digital, digital), strict=True))
    return fields | {
        "label": label,
        "unit": unit,
        "filter": f"HP:0.{len(label)}Hz",
        "stored": stored,
    }


def write_edf(path, signals, seconds, stamps=None, texts=(), room=30):
    """With `stamps` it has annotations. `texts` has each record's further lists."""
    width, n_records = 3 if path.suffix == ".bdf" else 2, len(signals[0]["stored"])
    kind = path.suffix[1:].upper()
    columns = [_bytes(one["stored"], width) for one in signals]
    heads = [one | {"samples": one["stored"].shape[1]} for one in signals]
    plus = ""
    if stamps is not None:
        plus = kind + ("+C" if np.allclose(np.diff(stamps), seconds) else "+D")
        lists = [
            b"+%g\x14\x14\0" % stamp + dict(texts).get(k, b"") for k, stamp in enumerate(stamps)
        ]
        columns.append(np.array([list(one.ljust(room * width, b"\0")) for one in lists], np.uint8))
        half = 2 ** (8 * width - 1)
        limits = dict(zip(RANGE, (-1, 1, -half, half - 1), strict=True))
        heads.append(limits | {"label": f"{kind} Annotations", "samples": room})
    header = (
        f"{'X X X X':80}{'Startdate 01-MAR-2024 X X amp-2':80}01.03.2422.30.05"
        f"{256 * (len(heads) + 1):<8}{plus:44}{n_records:<8}{seconds:<8g}{len(heads):<4}"
    )
    for name, size in _FIELDS.items():
        header += "".join(str(head.get(name, "")).ljust(size) for head in heads)
    start = b"0       " if width == 2 else b"\xffBIOSEMI"
    path.write_bytes(start + header.encode() + np.hstack(columns).tobytes())
    return path


def _bytes(stored, width):
    return (
        stored.astype("<i4")
        .view("u1")
        .reshape(len(stored), -1, 4)[..., :width]
        .reshape(len(stored), -1)
    )


def read_edf(path):
    """The fixed header, and each signal's fields with its stored values or its lists."""
    content = path.read_bytes()
    width, count, at = 3 if content[0] == 255 else 2, int(content[252:256]), 256
    signals = [{} for _ in range(count)]
    for name, size in _FIELDS.items():
        for one in signals:
            one[name], at = content[at : at + size], at + size
    sizes = [int(one["samples"]) * width for one in signals]
    records = np.frombuffer(content, "u1", offset=at).reshape(-1, sum(sizes))
    for one, own in zip(signals, np.split(records, np.cumsum(sizes)[:-1], axis=1), strict=True):
        if b"Annotations" in one["label"]:
            one["lists"] = [tal for record in own for tal in record.tobytes().split(b"\0") if tal]
        else:
            unsigned = own.reshape(-1, width).astype(int) @ 256 ** np.arange(width)
            one["stored"] = unsigned - (unsigned >> (8 * width - 1) << 8 * width)
    return content[:256], signals


def physical(one):
    """A signal's values, and their step."""
    low, high, least, most = (float(one[name]) for name in RANGE)
    step = (high - low) / (most - least)
    return low + (one["stored"] - least) * step, abs(step)


def edf_differences(before, after):
    """For each signal that differs, the fields that do, and the extent of its stored values."""
    (old_start, old), (new_start, new) = read_edf(before), read_edf(after)
    assert old_start == new_start
    found = {}
    for one, other in zip(old, new, strict=True):
        differs = {name: other[name] for name in _FIELDS if one[name] != other[name]}
        if "lists" in one:
            differs["added"] = [tal for tal in other["lists"] if tal not in one["lists"]]
            differs["removed"] = [tal for tal in one["lists"] if tal not in other["lists"]]
        elif len(at := np.flatnonzero(one["stored"] != other["stored"])):
            differs["stored"] = int(at[0]), int(at[-1]) + 1
        if differs := {name: value for name, value in differs.items() if value}:
            found.setdefault(one["label"].decode().strip(), {}).update(differs)
    return found


def within(extent, start, stop):
    """A rebuilt sample may happen to be stored as the old one was."""
    return start <= extent[0] < extent[1] <= stop and extent[1] - extent[0] > (stop - start) / 2


def write_brainvision(path, names, stored, sfreq, number, order, resolution):
    channels = [f"Ch{k}={name},,{resolution},µV" for k, name in enumerate(names, 1)]
    header = [
        *("Brain Vision Data Exchange Header File Version 1.0", "[Common Infos]", "Codepage=UTF-8"),
        *(f"DataFile={path.stem}.eeg", f"MarkerFile={path.stem}.vmrk", "DataFormat=BINARY"),
        *(f"DataOrientation={order}", f"NumberOfChannels={len(names)}"),
        *(f"DataPoints={stored.shape[1]}", f"SamplingInterval={1e6 / sfreq}"),
        *("[Binary Infos]", f"BinaryFormat={number}", "[Channel Infos]", *channels, ""),
    ]
    markers = ["Brain Vision Data Exchange Marker File, Version 1.0", "[Common Infos]"]
    markers += [f"DataFile={path.stem}.eeg", "[Marker Infos]", "Mk1=Stimulus,S  7,11,1,0", ""]
    path.parent.mkdir()
    path.write_text("\r\n".join(header), "utf-8")
    path.with_suffix(".vmrk").write_text("\r\n".join(markers))
    (stored.T if order == "MULTIPLEXED" else stored).astype(NUMBERS[number]).tofile(
        path.with_suffix(".eeg")
    )
    return path


def fields_of(path):
    read = scipy.io.loadmat(path, simplify_cells=True)
    return {key: value for key, value in read.get("EEG", read).items() if key[:2] != "__"}


def write_set(path, names, microvolts, sfreq, hdf5):
    numbers = {"nbchan": len(names), "pnts": microvolts.shape[1], "trials": 1, "srate": sfreq}
    numbers = {key: float(value) for key, value in (numbers | {"xmin": 0, "own": 42}).items()}
    path.parent.mkdir()
    if not hdf5:
        places = np.array([(name,) for name in names], [("labels", object)])
        scipy.io.savemat(path, numbers | {"data": microvolts, "chanlocs": places, "event": []})
        return path
    with h5py.File(path, "w", userblock_size=512) as file:

        def put(key, value, kind):
            file.create_dataset(key, data=value).attrs["MATLAB_class"] = np.bytes_(kind)
            return file[key].ref

        for key, value in numbers.items():
            put(key, [[value]], "double")
        put("data", microvolts.T, "single")
        letters = {name: np.frombuffer(name.encode("utf-16-le"), "<u2")[:, None] for name in names}
        labels = [[put(f"#refs#/{name}", letters[name], "char")] for name in names]
        file.create_dataset("chanlocs/labels", data=labels, dtype=h5py.ref_dtype)
        file["chanlocs"].attrs["MATLAB_class"] = np.bytes_("struct")
        file["event"] = np.zeros(2, np.uint64)
        file["event"].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_empty=np.uint8(1))
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path
