"""The Arrow files. Those in fixtures/ must open in every release: add to them, never renew them."""

import subprocess
import sys
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

import nasion
from nasion.recording.simulation import simulate

FIXTURES = Path(__file__).with_name("fixtures")
EPOCHS = FIXTURES / "epochs-1.arrow"
each_reader = pytest.mark.parametrize("read", [nasion.read_windows, nasion.EpochDataset])


def rewritten(path, change):
    table = change(pa.ipc.open_file(EPOCHS).read_all())
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    return path


@pytest.mark.parametrize(
    ("name", "column", "value"),
    [("epochs-1", "eeg_tokens", 0.0169371), ("latents-1", "latent", -0.5269063)],
)
def test_files_of_every_format_version_still_open(name, column, value):
    path = FIXTURES / f"{name}.arrow"

    first, last = nasion.EpochDataset(path, labels=["rest", "task"])

    assert (first["label"], last["label"], last["onset"]) == (0, 1, 5)
    assert last["channels"] == ["Fp1", "Fp2", "F7"]
    assert (first[column].shape, last[column].shape) == ((120, 32), (24, 32))
    assert last[column][3, 4].item() == pytest.approx(value, abs=1e-6)
    assert nasion.read_windows(path).read_all()[column][1].as_py() == last[column].tolist()


@pytest.mark.parametrize("options", [None, {}, {"latents": "int8", "pool": "channel"}])
@pytest.mark.slow
def test_pyarrow_and_polars_read_a_file_as_it_is(checkpoints, tmp_path, options):
    raw, path = simulate(7, 256, 3), tmp_path / "one.arrow"
    raw.annotations.append(1, 2, "größe, 'µ'")
    make = nasion.preprocess if options is None else nasion.embed
    table = make(raw, model=checkpoints["zuna1.1"], **options or {}).read_all()

    nasion.write_windows(table.to_reader(), path)

    assert pa.ipc.open_file(path).read_all().equals(table, check_metadata=True)
    assert pl.read_ipc(path).to_dicts() == table.to_pylist()


@pytest.mark.slow
def test_reading_int8_needs_no_torch():
    script = (
        "import sys, nasion; print(nasion.read_windows(sys.argv[1]).read_all()['latent'].type);"
        "print(sorted({'torch', 'ray', 'mne'} & set(sys.modules)))"
    )

    said = subprocess.check_output([sys.executable, "-c", script, FIXTURES / "latents-1.arrow"])

    assert b"float>[32]" in said
    assert said.endswith(b"[]\n")


@each_reader
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.replace_schema_metadata(), "neither nasion's epochs nor"),
        (lambda table: table.replace_schema_metadata({"nasion.format": "cells/1"}), "neither"),
        (lambda table: table.replace_schema_metadata({"nasion.format": "epochs/2"}), "upgrade"),
        (lambda table: table.replace_schema_metadata({"nasion.format": "epochs/1"}), "has no"),
        (lambda table: table.drop_columns("onset"), "has no onset"),
    ],
)
def test_foreign_and_newer_files_are_refused(tmp_path, read, change, message):
    with pytest.raises(nasion.InputError, match=message):
        read(rewritten(tmp_path / "other.arrow", change))


@each_reader
def test_missing_and_damaged_files_are_refused(tmp_path, read):
    path = tmp_path / "other.arrow"
    with pytest.raises(nasion.InputError, match="no file"):
        read(path)
    for content in (b"", b"onset,label\n" * 9, EPOCHS.read_bytes()[:-20]):
        path.write_bytes(content)
        with pytest.raises(nasion.InputError, match=r"other\.arrow cannot be read"):
            read(path)


@pytest.mark.parametrize("kept", [[0], [1], [1, 0]])
def test_a_dataset_never_gives_the_wrong_row_of_an_edited_file(tmp_path, kept):
    path = rewritten(tmp_path / "edited.arrow", lambda table: table.take(kept))

    with pytest.raises(nasion.InputError, match="removed or reordered"):
        list(nasion.EpochDataset(path))


def test_a_used_reader_does_not_overwrite_a_file(tmp_path):
    windows, path = nasion.read_windows(EPOCHS), tmp_path / "copy.arrow"
    nasion.write_windows(windows, path)

    with pytest.raises(nasion.InputError, match="read only once"):
        nasion.write_windows(windows, path)

    assert nasion.read_windows(path).read_all() == nasion.read_windows(EPOCHS).read_all()
