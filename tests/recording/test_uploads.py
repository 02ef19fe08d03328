"""Damaged files, and uploads whose files point elsewhere or swell."""

import gzip
import os
import shutil
import struct
import tracemalloc
import zipfile
from contextlib import suppress
from itertools import product
from unittest.mock import patch

import edfio
import h5py
import mne
import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from mne._fiff.open import fiff_open
from mne.io.constants import FIFF
from numpy.testing import assert_array_equal

from nasion import InputError
from nasion.errors import TooLargeError
from nasion.recording import recording_files
from nasion.recording.simulation import simulate
from nasion_service.server import sandbox
from recording.recording_kit import opened

LIMIT = 10**7


@pytest.fixture
def upload(tmp_path):
    (tmp_path / "upload").mkdir()
    return tmp_path / "upload"


def main_file(upload, max_bytes, ignore=()):
    with patch.dict(os.environ, NASION_MAX_UNPACKED_MB=str(max_bytes // 10**6)):
        return sandbox.find_recording(upload, ignore)


def take(upload, **options):
    return opened(main_file(upload, LIMIT, ignore=options.values()), upload, **options)


def refusal(upload, **options):
    with pytest.raises(InputError) as caught:
        take(upload, **options)
    message = str(caught.value)
    assert "\n" not in message
    # The server's folder may be shown only as part of what the user typed.
    for typed in options.values():
        message = message.replace(repr(typed), "")
    assert str(upload.parent) not in message
    return message


def write(raw, path):
    if path.suffix == ".fdt":
        write_set(raw, path.with_suffix(".set"), path.name)
        raw.get_data(units="uV").T.astype("<f4").tofile(path)
    elif path.suffix == ".raw":
        header = struct.pack(">i6hi5hih", 4, 2020, *[1] * 5, 0, 256, 19, 1, 0, 0, raw.n_times, 0)
        path.write_bytes(header + raw.get_data(units="uV").T.astype(">f4").tobytes())
    elif ".fif" in path.name:
        raw.save(path, split_size="1.2MB" if path.stem.startswith("split") else "2GB")
    else:
        raw.export(path.with_suffix(".vhdr") if path.suffix == ".eeg" else path)
    return path


def write_set(raw, path, link):
    raw.export(path)
    fields = {key: value for key, value in scipy.io.loadmat(path).items() if key[0] != "_"}
    scipy.io.savemat(path, fields | {"data": link})


def link_next_part(path, name):
    """Rewrite the name by which a split FIF finds its next part."""
    file, _, tags = fiff_open(path)
    file.close()
    tag = [tag for tag in tags if tag.kind == FIFF.FIFF_REF_FILE_NAME][-1]
    content, text = path.read_bytes(), str(name).encode()
    new = struct.pack(">iIii", tag.kind, tag.type, len(text), 0) + text
    path.write_bytes(content[: tag.pos] + new + content[tag.pos + 16 + tag.size :])


DATA_FILES = ["a.fif", "a.fif.gz", "a.edf", "a.bdf", "a.eeg", "a.set", "a.fdt", "a.raw"]


@pytest.mark.parametrize("name", ["split.fif", "a.fif.gz", "a.eeg", "a.fdt"])
@pytest.mark.slow
def test_the_main_file_is_found_among_companions_and_sidecars(raw, upload, name):
    write(raw, upload / name)
    (upload / "a_channels.tsv").write_text("name\tstatus\nCz\tgood\n")
    for _ in range(2):
        assert take(upload).n_times == raw.n_times


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.slow
def test_an_mff_is_taken_as_its_files_or_zipped(shared, upload, zipped):
    source = shared / "recordings/formats/egi/test_egi_multiepoch_paused.mff"
    if zipped:
        shutil.make_archive(upload / "a", "zip", source.parent, source.name)
    else:
        for member in recording_files(source):
            shutil.copy(member, upload)
    assert_array_equal(take(upload).read(0, 99), opened(source).read(0, 99))


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("split.fif", "split-1.fif"),
        ("a.eeg", "a.eeg"),
        ("a.eeg", "a.vmrk"),
        ("a.eeg", "a.vhdr"),
        ("a.fdt", "a.fdt"),
        ("a.fdt", "a.set"),
    ],
)
@pytest.mark.slow
def test_a_missing_companion_is_named(raw, upload, name, lost):
    write(raw, upload / name)
    (upload / lost).unlink()
    assert lost in refusal(upload)


def test_renamed_companions_are_found(raw, upload):
    write(raw, upload / "a.eeg")
    for path in list(upload.iterdir()):
        path.rename(path.with_stem("b"))
    assert take(upload).n_times == raw.n_times


def test_a_batch_of_tokens_is_let_through_but_is_no_recording(upload):
    (upload / "a.safetensors").write_bytes(b"\2\0\0\0\0\0\0\0{}")
    assert recording_files(main_file(upload, LIMIT)) == [upload / "a.safetensors"]
    assert "Only embed" in refusal(upload)


def test_two_recordings_in_one_upload_are_refused(raw, upload):
    write(raw, upload / "a.fif")
    write(raw, upload / "b.edf")
    assert "several recordings: a.fif, b.edf" in refusal(upload)


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        *product(["split-1.fif", "a.eeg", "a.vmrk"], ["../", "..\\", "{outside}/", "sub/../../"]),
        ("a.fdt", "../"),
    ],
)
@pytest.mark.slow
def test_no_link_leads_out_of_an_upload(upload, name, prefix):
    raw = simulate(12)
    link = prefix.format(outside=upload.parent) + name
    if name.endswith("fif"):
        link_next_part(write(raw, upload / "split.fif"), link)
    elif name.endswith("fdt"):
        write(raw, upload / name)
        (upload / "a.set").unlink()
        write_set(raw, upload / "a.set", link)
    else:
        header = write(raw, upload / "a.vhdr")
        header.write_bytes(header.read_bytes().replace(f"={name}".encode(), f"={link}".encode()))
    (upload / name).rename(upload.parent / name)

    assert "outside the upload" in refusal(upload)
    (main,) = (path for path in upload.iterdir() if path.suffix in (".fif", ".set", ".vhdr"))
    with pytest.raises(InputError, match="outside the upload"):
        opened(main, upload)


@pytest.mark.parametrize("way", ["link", "storage"])
def test_no_hdf5_reference_leads_out_of_an_upload(upload, way):
    with h5py.File(upload / "a.set", "w") as file:
        if way == "link":
            file["EEG"] = h5py.ExternalLink(upload.parent / "other.set", "EEG")
        else:
            file.create_dataset("data", (9,), "f4", external=[(upload.parent / "other", 0, 36)])
    assert "outside the upload" in refusal(upload)
    with pytest.raises(InputError, match="outside the upload"):
        opened(upload / "a.set", upload)


def test_an_mffs_xml_cannot_pull_in_another_file(shared, upload):
    for member in recording_files(shared / "recordings/formats/egi/test_egi_multiepoch_paused.mff"):
        shutil.copyfile(member, upload / member.name)
    (upload.parent / "other.txt").write_text("OTHER")
    xml = (upload / "coordinates.xml").read_text().replace("VREF", "&other;")
    entity = f'<!DOCTYPE c [<!ENTITY other SYSTEM "{upload.parent}/other.txt">]>'
    (upload / "coordinates.xml").write_text(xml.replace("?>", f"?>{entity}", 1))
    try:
        shown = take(upload).inst.ch_names
    except InputError as error:
        shown = str(error)
    assert "OTHER" not in shown


@pytest.mark.parametrize("option", ["montage", "mask"])
def test_options_name_files_of_the_upload_only(raw, upload, option):
    write(raw, upload / "a.fif")
    inside = upload / ("m.npz" if option == "mask" else "cap.csv")
    if option == "mask":
        np.savez(inside, mask=np.ones((1, 240), bool), ch_names=["Cz"])
    else:
        inside.write_text("Cz,0,0,.1\nFz,0,.07,.07\nC3,-.07,0,.07\nC4,.07,0,.07")
    taken = take(upload, **{option: inside.name})
    assert taken.bad_rows == [9] if option == "mask" else len(taken.names) == 4

    outside = inside.rename(upload.parent / inside.name)
    for name in (str(outside), f"../{outside.name}"):
        assert "with the recording" in refusal(upload, **{option: name})


@pytest.mark.parametrize("as_calibration", [False, True])
def test_no_link_leads_out_of_a_zip(raw, upload, as_calibration):
    header = write(raw, upload.parent / "a.vhdr")
    data = str(header.with_suffix(".eeg"))
    with zipfile.ZipFile(upload / "a.zip", "w") as archive:
        archive.writestr("a.vhdr", header.read_text().replace("=a.eeg", f"={data}"))
        archive.write(header.with_suffix(".vmrk"), "a.vmrk")
    if as_calibration:
        write(raw, upload / "b.fif")
    with pytest.raises(InputError, match="outside the upload"):
        main_file(upload, LIMIT, ignore=["a.zip"] * as_calibration)


def test_a_symbolic_link_does_not_lead_out_of_an_upload(raw, upload):
    (upload / "a.fif").symlink_to(write(raw, upload.parent / "a.fif"))
    assert "outside the upload" in refusal(upload)


def test_a_companion_that_no_header_names_is_confined_too(raw, upload):
    header = write(raw, upload / "a.vhdr").rename(upload / "b.vhdr")
    (upload / "b.eeg").symlink_to((upload / "a.eeg").rename(upload.parent / "a.eeg"))
    with pytest.raises(InputError, match=r"b\.eeg lies outside the upload"):
        sandbox.confined_files(header, upload)


def test_a_zipped_calibration_is_not_taken_for_the_zipped_recording(upload):
    for name, seconds in [("a", 3), ("b", 5)]:
        with zipfile.ZipFile(upload / f"{name}.zip", "w") as archive:
            archive.write(write(simulate(seconds), upload.parent / f"{name}.fif"), "rest.fif")
    assert opened(main_file(upload, LIMIT, ignore=["b.zip"]), upload).n_times == 3 * 256
    assert opened(upload / "b.zip", upload).n_times == 5 * 256


def test_a_zips_members_stay_inside(raw, upload):
    with zipfile.ZipFile(upload / "a.zip", "w") as archive:
        archive.writestr("../../../a.fif", write(raw, upload.parent / "b.fif").read_bytes())
    assert main_file(upload, LIMIT).resolve().is_relative_to(upload)


def test_parts_that_lead_in_a_circle_are_refused(raw, upload):
    link_next_part(write(raw, upload / "split.fif"), "split.fif")
    assert "circle" in refusal(upload)


@pytest.mark.parametrize("name", ["a.fif.gz", "a.zip", "a.set", "hdf5.set", "a.edf"])
@pytest.mark.slow
def test_what_swells_past_the_limit_is_refused_before_it_is_unpacked(raw, upload, name):
    zeros = np.zeros(3 * LIMIT, np.uint8)
    if name == "a.fif.gz":
        start = write(raw, upload.parent / "a.fif").read_bytes()[:100]
        (upload / name).write_bytes(gzip.compress(start + zeros.tobytes(), 1))
    elif name == "a.zip":
        with zipfile.ZipFile(upload / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.fif", zeros.tobytes())
    elif name == "a.edf":
        slow = [edfio.EdfSignal(np.zeros(1), 1, label=f"E{k}") for k in range(99)]
        edfio.Edf([edfio.EdfSignal(np.zeros(10**5), 10**5), *slow]).write(upload / name)
    elif name == "a.set":
        scipy.io.savemat(upload / name, {"data": zeros}, do_compression=True)
    else:
        with h5py.File(upload / name, "w") as file:
            file.create_dataset("data", data=zeros, compression="gzip")

    with pytest.raises(TooLargeError, match="Once decompressed"):
        main_file(upload, LIMIT)
    assert [path.name for path in upload.iterdir()] == [name]


@pytest.mark.parametrize("name", DATA_FILES)
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda content: b"", "empty|truncated"),
        (lambda content: content[: len(content) // 2 + 1], "truncated|damaged"),
        (lambda content: b"Dear colleague,\n" * 99, "not a recording|damaged"),
    ],
)
@pytest.mark.slow
def test_an_empty_cut_or_foreign_file_is_refused(upload, name, spoil, words):
    path = write(simulate(3), upload / name)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=words):
        take(upload)


def test_a_fif_cut_between_two_buffers_is_not_taken_for_a_shorter_one(raw, upload):
    path = write(raw, upload / "a.fif")
    file, _, tags = fiff_open(path)
    file.close()
    path.write_bytes(path.read_bytes()[: tags[-10].pos])
    assert mne.io.read_raw_fif(path).n_times < raw.n_times
    assert "truncated" in refusal(upload)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.edf", b"3       1       ", b"999999991       "),
        ("a.vhdr", b"NumberOfChannels=19", b"NumberOfChannels=900000000"),
        ("a.raw", struct.pack(">ih", 768, 0), struct.pack(">ih", 2**31 - 1, 9)),
    ],
)
def test_a_header_that_claims_too_much_allocates_nothing(upload, name, old, new):
    path = write(simulate(3), upload / name)
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    tracemalloc.start()
    try:
        assert "claims" in refusal(upload)
        assert tracemalloc.get_traced_memory()[1] < LIMIT
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["a.fif", "a.edf", "a.vhdr"])
@pytest.mark.slow
def test_a_damaged_header_gives_a_recording_or_a_refusal(upload, name):
    path = write(simulate(3, n_channels=4), upload / name)
    content = path.read_bytes()

    @settings(max_examples=25)
    @given(st.integers(0, min(len(content), 1200) - 1), st.binary(min_size=1, max_size=4))
    def damage(at, junk):
        path.write_bytes(content[:at] + junk + content[at + len(junk) :])
        with suppress(InputError):
            recording = take(upload)
            assert recording.read(0, 2).shape == (len(recording.names), 2)

    damage()


def test_a_set_file_that_would_crash_scipy_is_refused(upload):
    path = write(simulate(3), upload / "a.set")
    one_double = struct.pack("<II", 9, 8)
    path.write_bytes(path.read_bytes().replace(one_double, struct.pack("<II", 127, 8)))
    assert "a.set is damaged" in refusal(upload)


def test_a_file_that_vanishes_is_a_refusal_without_its_folder(raw, upload):
    write(raw, upload / "a.fif")
    recording = take(upload)
    (upload / "a.fif").unlink()
    with pytest.raises(InputError, match=r"samples cannot be read.*'a\.fif'"):
        recording.read(0, 10)
