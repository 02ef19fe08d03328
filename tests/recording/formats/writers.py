"""Small files in the formats that no library writes, laid out as their readers expect.

Each writer takes whole microvolts [channels, samples] and a folder, and returns the main path.
"""

import gzip
import struct
from datetime import UTC, datetime

import numpy as np
import scipy.io

NAMES = ["Fp1", "Fp2", "F3", "F4", "Fz", "C3", "C4", "Cz", "P3", "P4", "Pz", "Oz"]
SFREQ = 200


def microvolts(samples=800):
    steps = np.random.default_rng(0).normal(0, 4, (len(NAMES), samples))
    return (steps.cumsum(axis=1) / 4 + steps).round()


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def put(content, offset, layout, *values):
    struct.pack_into(layout, content, offset, *values)


def neuroscan(data, folder, bits=32, counted=False, resumed_at=None):
    head = bytearray(900 + 75 * len(data))
    put(head, 0, "12s", b"Version 3.0")
    put(head, 370, "<H4xH", len(data), SFREQ)
    put(head, 864, "<i", data.shape[1] if counted else 0)
    put(head, 886, "<ifi", len(head) + data.size * bits // 8, 0, 1)
    for k, name in enumerate(NAMES):
        put(head, 900 + 75 * k, "<10s9xff32xf8xf", name.encode(), k % 4, k // 4, 204.8, 1 / 64)
    events = struct.pack("<Bii", 1, 16 if resumed_at else 8, 0)
    events += struct.pack("<HBBi", 7, 0, 0, len(head) + 101 * len(data) * bits // 8)
    if resumed_at:
        events += struct.pack("<HBBi", 0, 0, 0xE0, len(head) + resumed_at * len(data) * bits // 8)
    return saved(folder / "a.cnt", head + (64 * data.T).astype(f"<i{bits // 8}").tobytes() + events)


def ant(data, folder, info=b"[StartDate]\n45000\n[StartFraction]\n0.00\n", unit="uV"):
    from antio.libeep import pyeep

    channels = pyeep.create_channel_info()
    for name in NAMES:
        pyeep.add_channel(channels, name, "ref", unit)
    file = pyeep.write_cnt(str(folder / "a.cnt"), SFREQ, channels, 0)
    pyeep.add_samples(file, data.T.ravel().tolist(), len(NAMES))
    pyeep.close(file)
    content = bytearray((folder / "a.cnt").read_bytes())
    content += (
        struct.pack("<4sI", b"info", len(info)) + info + bytes(len(info) % 2) if info else b""
    )
    put(content, 4, "<I", len(content) - 8)
    return saved(folder / "a.cnt", content)


def nihon_kohden(data, folder, blocks=2, note=b"yeux ferm\xe9s"):
    """With its factory names in capitals, and companions whose endings are in lower case."""
    device, content = b"EEG-1100A V01.00", bytearray(0x1800)
    put(content, 0, "<16s113x16sBI", device, device, 1, 0x400)
    put(content, 0x17FE, "B", 1)
    put(content, 0x411, "B", blocks)
    for k, block in enumerate(np.split(data, blocks, axis=1)):
        put(content, 0x412 + 20 * k, "<I", len(content))
        content += struct.pack("<26xHI6xB", SFREQ, 10 * block.shape[1] // SFREQ, len(data))
        content += b"".join(struct.pack("B9x", number) for number in range(len(data)))
        counts = np.vstack([block * 10.24, block[:1]]).round() + 32768
        content += counts.T.astype("<u2").tobytes()
    names = "".join(f"{k:04}={name.upper()}\n" for k, name in enumerate(NAMES))
    saved(folder / "a.21e", f"[ELECTRODE]\n{names}")
    log = bytearray(0x500)
    put(log, 0, "<16s129xBI", device, 1, 0x400)
    put(log, 0x401, "16sxBx20s6s", device, 1, note, b"000003")
    saved(folder / "a.log", log)
    return saved(folder / "a.EEG", content)


def curry(data, folder, version=8, points=None, epochs=(), unit="uV", **others):
    """`epochs` has each one's label, number of averages, type and acceptance."""

    def section(name, lines):
        return f"\n{name} START\n{name} END\n{name} START_LIST\n" + "".join(
            [*(f"{line}\n" for line in lines), f"{name} END_LIST\n"]
        )

    fields = {"FileVersion": 804, "NumSamples": data.shape[1], "NumChannels": len(data)}
    fields |= {"NumTrials": 1, "SampleFreqHz": SFREQ, "SampleTimeUsec": 1e6 / SFREQ}
    fields |= {"DataByteOrder": "INTEL", "AmplifierInfo": "none", "DataSampOrder": "SAMP"}
    moments = ["Year", "Month", "Day", "Hour", "Min", "Sec", "Millisec"]
    fields |= {f"Start{moment}": 0 for moment in moments}
    if epochs:
        fields |= {"NumSamples": data.shape[1] // len(epochs), "NumTrials": len(epochs)}
    fields |= others
    text = "".join(f"{key} = {value}\n" for key, value in fields.items())
    text += f"DEVICE_PARAMETERS START\nDataUnit = {unit}\nNumChanThisGroup = {len(data)}\n"
    text += "DEVICE_PARAMETERS END\n" + section("IMPEDANCE_VALUES", [" 5" * len(data)])
    text += section("EPOCH_LABELS", [label for label, *_ in epochs])
    text += section("EPOCH_INFORMATION", [f"{n} {n} {x} {ok} 0 0 0" for _, n, x, ok in epochs])
    if points is None:
        points = np.random.default_rng(0).normal(size=(len(data), 3))
        points *= 90 / np.linalg.norm(points, axis=1, keepdims=True)
    labels = section("LABELS", NAMES) + section("SENSORS", (f"{x} {y} {z}" for x, y, z in points))
    if version == 7:
        saved(folder / "a.dap", text)
        saved(folder / "a.rs3", labels)
    else:
        saved(folder / "a.cdt.dpa", text + labels)
    return saved(folder / ("a.dat" if version == 7 else "a.cdt"), data.T.astype("<f4").tobytes())


def bci2000(data, folder):
    def listed(name, values):
        return f"Source list {name}= {len(values)} {' '.join(values)} % % % // of each channel\r\n"

    gains = ["0.25", "0.25muV", "0.00025mV"] * (len(data) // 3)
    header = "[ State Vector Definition ] \r\nStimulusCode 8 0 0 0\r\n"
    header += "Running 1 0 1 0\r\nTargetCode 3 0 1 1\r\n[ Parameter Definition ] \r\n"
    header += f"Source int SamplingRate= {SFREQ}Hz\r\n" + listed("ChannelNames", NAMES)
    header += listed("SourceChOffset", ["100"] * len(data)) + listed("SourceChGain", gains)
    first = f"BCI2000V= 1.1 HeaderLen= {{:6}} SourceCh= {len(data)} StatevectorLen= 2\r\n"
    header = first.format(len(first.format(0) + header)) + header
    samples = np.arange(data.shape[1])
    frames = np.vstack([4 * data + 100, (samples == 100) + 256 + 512 * 5 * (samples >= 300)])
    return saved(folder / "a.dat", header.encode() + frames.T.astype("<i2").tobytes())


def neuroelectrics(data, folder):
    montage = "".join(f"<Channel>{name}</Channel>" for name in NAMES)
    header = (
        f"<nedf><NEDFversion>1.4</NEDFversion><EEGSettings><EEGMontage>{montage}</EEGMontage>"
        f"<NumberOfRecordsOfEEG>{data.shape[1]}</NumberOfRecordsOfEEG>"
        f"<TotalNumberOfChannels>{len(data)}</TotalNumberOfChannels>"
        f"<EEGSamplingRate>{SFREQ}</EEGSamplingRate></EEGSettings>"
        "<NumberOfChannelsOfAccelerometer>3</NumberOfChannelsOfAccelerometer></nedf>"
    )
    counts = (data.T * 6 * 8388607 / 2.4e6).round().astype(">i4", order="C")
    frames = counts.view("B").reshape(-1, len(data), 4)[..., 1:].reshape(len(counts), -1)
    records = np.pad(
        np.pad(frames, [(0, 0), (0, 4)]).reshape(len(counts) // 5, -1), [(0, 0), (6, 0)]
    )
    return saved(folder / "a.nedf", header.encode().ljust(10240, b"\0") + records.tobytes())


def nexstim(data, folder):
    counts = np.random.default_rng(0).integers(-99, 99, (64, data.shape[1]))
    counts[[4, 6, 11, 15, 13, 30, 34, 32, 50, 54, 52, 61]] = (data / 0.07629510948348212).round()
    return saved(folder / "a.nxe", counts.T.astype("<i2").tobytes())


def nicolet(data, folder):
    fields = {"start_ts": "2020-01-02 03:04:05.000", "num_samples": data.shape[1]}
    fields |= {"sample_freq": SFREQ, "conversion_factor": 0.5, "num_channels": len(data)}
    fields |= {"elec_names": f"[{','.join(NAMES)}]"}
    saved(folder / "a.head", "".join(f"{key}={value}\n" for key, value in fields.items()))
    return saved(folder / "a.data", (2 * data.T).astype("<i2").tobytes())


def persyst(data, folder, sample_times=""):
    saved(folder / "b.dat", (2 * data.T).astype("<i2").tobytes())
    text = f"[FileInfo]\nFile=D:\\EEG\\b.dat\nSamplingRate={SFREQ}\nCalibration=0.5\nDataType=0\n"
    text += f"WaveformCount={len(data)}\n[Patient]\nSex=f\nHand=r\nBirthDate=\n"
    text += "TestDate=01/02/2020\nTestTime=03:04:05\n[ChannelMap]\n"
    text += "".join(f"{name}-Ref={number}\n" for number, name in enumerate(NAMES, 1))
    text += f"[SampleTimes]\n{sample_times}"
    return saved(folder / "a.lay", f"{text}[Comments]\n3.0,0,0,100,yeux fermés\n".encode("cp1252"))


def v_amp(data, folder, more=""):
    saved(folder / "a.eeg", np.vstack([data, data[:1]]).T.astype("<f4").tobytes())
    text = "Brain Vision V-Amp Data Header File Version 1.0\n[Common Infos]\nDataFile=a.eeg\n"
    text += f"{more}DataFormat=BINARY\nDataOrientation=MULTIPLEXED\nNumberOfChannels={len(data)}\n"
    text += f"SamplingInterval={10**6 // SFREQ}\n[Binary Infos]\nBinaryFormat=IEEE_FLOAT_32\n"
    text += "[Channel Infos]\n" + "".join(f"Ch{k}={n},,1,uV\n" for k, n in enumerate(NAMES, 1))
    return saved(folder / "a.ahdr", text)


def fieldtrip(data, folder, trials=1, **fields):
    def cell(values):
        cells = np.empty(len(values), object)
        for k, value in enumerate(values):
            cells[k] = value
        return cells

    times = [np.arange(data.shape[1] // trials) / SFREQ - 0.25] * trials
    fields |= {"label": cell(NAMES), "trial": cell(np.split(data, trials, 1)), "time": cell(times)}
    scipy.io.savemat(folder / "a.mat", {"age": 30, "clean": fields}, do_compression=True)
    return folder / "a.mat"


def ctf(data, folder, averaged=0, before_trigger=0):
    head = bytearray(1846)
    put(head, 0, "8s", b"MEG41RS")
    put(head, 776, ">h", averaged)
    put(head, 1316, ">i", before_trigger)
    put(head, 1288, ">ih2xd8xh", SFREQ, len(data), SFREQ, data.shape[1] // SFREQ)
    head += b"".join(struct.pack("32s", name.encode()) for name in NAMES)
    head += struct.pack(">h6xdd1304x", 9, 1, 1e6) * len(data) + bytes(2)
    saved(folder / "a.ds/a.res4", head)
    trials = np.array(np.split(data, data.shape[1] // SFREQ, axis=1))
    return saved(folder / "a.ds/a.meg4", b"MEG41CP\0" + trials.astype(">i4").tobytes()).parent


def kit(data, folder, kind=1):
    """Of the kinds, 1 is continuous, 2 an average and 3 epochs."""
    content = bytearray(4096)
    places = {0: 0, 1: 512, 4: 2048, 5: 3072, 7: 3900, 8: 4000, 9: 4096}
    for index, offset in places.items():
        put(content, 16 * index, "<Iiii", offset, 64, 32, 32)
    put(content, 512, "<ii260xi", 2, 4, len(data))
    put(content, 512 + 716, "<diii", 10, 0, 16, 14)
    for k, name in enumerate(NAMES):
        put(content, 2048 + 64 * k, "<ii4x8s6xd", -2, k, name.encode(), 1e-6)
    put(content, 4000, "<id4xi", kind, SFREQ, data.shape[1])
    return saved(folder / "a.con", content + data.T.astype("<i2").tobytes())


def blackrock(data, folder, names=NAMES):
    content = struct.pack("<8sBBI272x", b"NEURALCD", 2, 3, 314 + 66 * len(data))
    content += struct.pack("<II8HI", 1, SFREQ, 2020, 1, 0, 2, 3, 4, 5, 0, len(data))
    for k, name in enumerate(names):
        ranges = -32000, 32000, -8000, 8000
        content += struct.pack("<2sH16s2x4h16s20x", b"CC", k, name.encode(), *ranges, b"uV")
    content += struct.pack("<BII", 1, 0, data.shape[1]) + (4 * data.T).astype("<i2").tobytes()
    return saved(folder / "a.ns2", content)


def mef(data, folder):
    """Two segments, 10 s apart, and a note 1 s into the second."""
    from pymef.mef_session import MefSession

    session = MefSession(str(folder / "a.mefd"), "", new_session=True)
    zero, seconds = 1_600_000_000 * 10**6, data.shape[1] // SFREQ // 2
    fields = {"sampling_frequency": SFREQ, "units_conversion_factor": 1, "units_description": b"uV"}
    dated = {"recording_time_offset": 0}
    for name, row in zip(NAMES, data, strict=True):
        for k, half in enumerate(np.split(row.astype("i4"), 2)):
            start = zero + k * (seconds + 10) * 10**6
            times, own = (start, start + seconds * 10**6), {"start_sample": k * len(half)}
            session.write_mef_ts_segment_metadata(name, k, "", "", *times, fields | own, dated)
            session.write_mef_ts_segment_data(name, k, "", "", 100, half)
    note = {"type": "Note", "time": start + 10**6, "text": "tone"}
    session.write_mef_records("", "", zero, times[1], 0, [note])
    return folder / "a.mefd"


def mff(data, folder, averaged=False):
    """Two segments, of which the second follows at once."""
    import mffpy

    writer = mffpy.Writer(str(folder / "a.mff"))
    writer.addxml("fileInfo", recordTime=datetime(2020, 1, 2, tzinfo=UTC))
    writer.add_coordinates_and_sensor_layout("HydroCel GSN 32 1.0")
    samples = mffpy.bin_writer.BinWriter(SFREQ)
    for half in np.split(np.resize(data, (33, data.shape[1])).astype("f4"), 2, axis=1):
        samples.add_block(half, offset_us=0)
    writer.addbin(samples)
    segment = {"status": "unedited", "beginTime": 0, "endTime": 1, "evtBegin": 0, "evtEnd": 0}
    keys = {"keys": {"#seg": {"type": "long", "data": 40}}} if averaged else {}
    writer.addxml("categories", categories={"tone": [segment | keys]})
    writer.write()
    return folder / "a.mff"


def xdf_stream(number, values, stamps, *, name, kind, sfreq=0, offset=0.0, channels="", desc=""):
    """Its header, its samples and its clock's offset. `values` is [samples, channels]."""

    def chunk(tag, content):
        return struct.pack("<BIHI", 4, len(content) + 6, tag, number) + content

    def packed(sample):
        if texts:
            return b"".join(b"\1%c%b" % (len(text.encode()), text.encode()) for text in sample)
        return np.asarray(sample, "<i2" if format == "int16" else "<f4").tobytes()

    texts = isinstance(values[0][0], str)
    format = "string" if texts else "int16" if np.asarray(values).dtype == "i2" else "float32"
    header = (
        f"<info><name>{name}</name><type>{kind}</type><nominal_srate>{sfreq}</nominal_srate>"
        f"<channel_count>{len(values[0])}</channel_count><desc><channels>{channels}</channels>"
        f"{desc}</desc><channel_format>{format}</channel_format></info>"
    )
    samples = struct.pack("<BI", 4, len(values)) + b"".join(
        struct.pack("<Bd", 8, stamp - offset) + packed(sample)
        for stamp, sample in zip(stamps, values, strict=True)
    )
    return chunk(2, header.encode()) + chunk(3, samples) + chunk(4, struct.pack("<dd", 0, offset))


def xdf(data, folder, stamps=None, others=b"", unit="microvolts", name="a.xdf"):
    stamps = 50 + np.arange(data.shape[1]) / SFREQ if stamps is None else stamps
    channels = "".join(f"<channel><label>{n}</label><unit>{unit}</unit></channel>" for n in NAMES)
    eeg = xdf_stream(1, data.T, stamps, name="amp", kind="EEG", sfreq=SFREQ, channels=channels)
    content = b"XDF:" + others + eeg
    return saved(folder / name, content if name.endswith(".xdf") else gzip.compress(content))
