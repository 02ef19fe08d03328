"""What an output says of how it was made, and what a later repair reads from that."""

import hashlib
import json

import mne
import numpy as np

from recording.recording_kit import locations, repair


def test_no_output_names_the_files_of_the_options(raw, tmp_path):
    (folder := tmp_path / "Jane Doe").mkdir()
    raw.save(calibration := folder / "Jane_raw.fif")
    rows = [f"{name},{x},{y},{z}" for name, (x, y, z) in locations(raw).items()]
    (montage := folder / "Jane.csv").write_text("\n".join(["name,x,y,z", *rows]))
    flags = np.zeros((19, raw.n_times), bool)
    flags[[0, 9], 256:512] = True
    np.savez(mask := folder / "Jane.npz", mask=flags)
    files = {"calibration": calibration, "montage": montage, "mask": mask}

    result = repair(raw, model="kriging", exclude="Fp1", **files)

    (out := tmp_path / "out").mkdir()
    result.report(out / "a.html")
    for name in ("a_raw.fif", "b.vhdr", "c.set", "d.edf"):
        result.save(out / name)
    assert "Jane" not in json.dumps(result.summary)
    assert not [path.name for path in out.iterdir() if b"Jane" in path.read_bytes()]
    note = mne.io.read_raw(out / "a_raw.fif").info["description"].rpartition("nasion: ")[2]
    for option, path in files.items():
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        assert json.loads(note)["options"][option] == f"SHA-256 {digest}"
