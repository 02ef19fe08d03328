"""`nasion live` between mne-lsl's player and reader. test_live_command.py runs this: SCRATCH."""

import os
import subprocess
import sys
import time
from pathlib import Path

import mne
import numpy as np

from calibration_kit import SFREQ, calibration_of, microvolts_off, runs
from nasion.live.lsl import THIS_MACHINE
from waiting import eventually

scratch = Path(sys.argv[1])
(scratch / "lsl.cfg").write_text(THIS_MACHINE)
os.environ["LSLAPICFG"] = str(scratch / "lsl.cfg")

from mne_lsl.lsl import StreamInlet, resolve_streams  # noqa: E402
from mne_lsl.player import PlayerLSL  # noqa: E402
from mne_lsl.stream import StreamLSL  # noqa: E402

mne.set_log_level("ERROR")
raw = runs()[1]
truth, cz, pz = raw.get_data(), raw.ch_names.index("Cz"), raw.ch_names.index("Pz")
raw[cz, :] = 1e-3
raw[pz, 12 * SFREQ :] = truth[pz, 12 * SFREQ]
counter = mne.io.RawArray([np.arange(raw.n_times)], mne.create_info(["Counter"], SFREQ, "misc"))
raw.add_channels([counter], force_update_info=True)
live = [sys.executable, "-m", "nasion_service", "live"]
live += ["--calibration", calibration_of().save(scratch / "sub-01.calibration")]


def reader(name):
    return StreamLSL(60, name=name).connect(timeout=60, processing_flags=["clocksync"])


def received(stream):
    samples, stamps = stream.get_data()
    return samples[:, stamps > 0], stamps[stamps > 0]


flags = ["--source=amp", "--bad-channels=Cz", "--detect", "--wait=60"]
command = subprocess.Popen([*live, *flags], stdout=subprocess.PIPE, text=True)
with PlayerLSL(raw, name="amp", chunk_size=4):  # only so that the command is up before the start
    repaired = reader("amp-repaired")
    missing = subprocess.run([*live, "--source=ampp", "--wait=2"], capture_output=True, text=True)
    assert missing.returncode == 1 and "Found: amp, amp-repaired" in missing.stderr, missing.stderr
    [found] = resolve_streams(10, name="amp-repaired-markers")
    (markers := StreamInlet(found)).open_stream(10)
assert repaired.ch_names == raw.ch_names and repaired.info["sfreq"] == SFREQ
assert repaired.get_channel_types() == raw.get_channel_types()

time.sleep(1)
markers.pull_chunk()
restarted = received(repaired)[1].max()
with PlayerLSL(raw, name="amp", chunk_size=4, source_id="another"):
    source = reader("amp")
    eventually(lambda: received(source)[0][-1].max(initial=0) > 16 * SFREQ)
    (sent, sent_at), (got, got_at) = received(source), received(repaired)
command.terminate()
printed = command.communicate(timeout=30)[0]

got, got_at = got[:, got_at > restarted], got_at[got_at > restarted]
numbers = got[-1].astype(int)
assert len(numbers) > 8 * SFREQ and (np.diff(numbers) == 1).all(), "lost, doubled or reordered"
untouched = np.delete(np.arange(len(truth)), [cz, pz])
assert np.array_equal(got[untouched], truth[untouched][:, numbers])
guess = microvolts_off(truth.mean(axis=0), truth[cz])
assert microvolts_off(got[cz], truth[cz, numbers]) < 0.6 * guess
_, ours, theirs = np.intersect1d(numbers, sent[-1], return_indices=True)
assert abs(got_at[ours] - sent_at[theirs]).max() < 2e-3, "other timestamps"
texts, stamps = markers.pull_chunk()
assert texts[-1] == ["Pz taken over: flat"] and "Pz taken over: flat" in printed, (texts, printed)
assert 12 < numbers[abs(got_at - stamps[-1]).argmin()] / SFREQ <= 14
print("every sample came once, and in order")
