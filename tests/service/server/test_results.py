"""A repair comes back over HTTP as its own file, under names that tell recordings apart."""

import io
import stat
import zipfile

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nasion
from nasion.recording import Writable
from nasion.recording.simulation import simulate
from nasion_service.server.folder import DataFolder

MARKS = {"bad_spans": "2-3:Cz", "check": False}


def written(folder, name):
    raw, path = simulate(8, 128), folder / name
    if path.suffix != ".csv":
        return Writable(raw).save(path)[0]
    table, heads = np.c_[raw.times, 1e6 * raw.get_data().T], ",".join(["time", *raw.ch_names])
    np.savetxt(path, table, "%.7f", ",", header=heads, comments="")
    return path


@pytest.mark.parametrize("ending", [".edf", ".bdf", ".set", ".csv"])
def test_one_file_comes_as_itself_and_the_client_gives_the_raw(client, http, tmp_path, ending):
    source = written(tmp_path, f"rest{ending}")
    job, here = client.wait(client.submit(source, **MARKS)), nasion.reconstruct(source, **MARKS)

    reply = http.get(job["urls"]["result"])

    assert f'"rest_repaired{ending}"' in reply.headers["content-disposition"]
    assert reply.content == here.save(tmp_path / f"rest_repaired{ending}").read_bytes()
    assert "Cz\t\t2.0\t3.0\trebuilt" in http.get(job["urls"]["repairs"]).text
    assert "Cz\tEEG\tµV\tgood" in http.get(job["urls"]["channels"]).text
    served = client.result(job)
    assert_allclose(served.get_data(), here.raw.get_data(), rtol=2e-7, atol=1e-12)
    assert list(served.annotations.description) == list(here.raw.annotations.description)


def test_a_file_that_cannot_be_patched_comes_as_fif(client, tmp_path):
    job = client.submit(written(tmp_path, "rest.edf"), add_channels="Oz", check=False)

    [file] = client.download(job, tmp_path)

    assert file.name == "rest_repaired_raw.fif" and "Oz" in mne.io.read_raw(file).ch_names


def test_a_download_brings_its_tables_and_replaces_only_itself(client, tmp_path):
    source, folder = written(tmp_path, "rest.edf"), tmp_path / "out"
    first, second = (client.submit(source, bad_channels=x, check=False) for x in ("Cz", "Pz"))
    files = client.download(first, folder)
    content = files[0].read_bytes()

    assert [file.name for file in files[:2]] == ["rest_repaired.edf", "rest_repaired_channels.tsv"]
    assert client.download(first, folder) == files
    with pytest.raises(nasion.InputError, match="overwrite=True"):
        client.download(second, folder)
    assert files[0].read_bytes() == content
    assert client.download(second, folder, overwrite=True)[0].read_bytes() != content


def test_a_table_of_repairs_travels_both_ways_with_a_file_that_needs_it(client, tmp_path):
    first = client.submit(written(tmp_path, "rest.csv"), **MARKS)

    repaired, table = client.download(first, tmp_path / "out")
    second = client.wait(client.submit(repaired, bad_spans="5-6:Pz", check=False))

    assert table.name == "rest_repaired_repairs.tsv"
    assert "Cz\t\t2.0\t3.0" in client.repairs(second) and "Pz\t\t5.0" in client.repairs(second)


def test_the_pages_zips_hold_names_as_distinct_as_their_own(client, http, tmp_path):
    source = written(tmp_path, "rest.vhdr")
    for subject in ("sub-1", "sub-2"):
        id = client.wait(client.submit(source, **MARKS))["id"]
        http.put(f"/ui/jobs/{id}", json={"folder": subject})

        reply = http.get(f"/ui/jobs/{id}/download/brainvision")

        stem = f"{subject}_rest_repaired_{id[:6]}"
        assert f'"{stem}.zip"' in reply.headers["content-disposition"]
        archive = zipfile.ZipFile(io.BytesIO(reply.content))
        assert all(name.startswith(stem) for name in archive.namelist())
        archive.extractall(tmp_path / "both")
        assert mne.io.read_raw(tmp_path / f"both/{stem}.vhdr", preload=True).n_times == 8 * 128


def test_detect_gives_its_table_with_names_as_text_and_no_stream(client, http):
    raw = simulate(20, 128).apply_function(lambda x: 0 * x, picks="Cz")
    job = client.wait(client.submit(raw.rename_channels({"Cz": "007"}), kind="detect"))

    assert client.result(job)["channel"].to_pylist() == ["007"]
    assert "\t007\t" in http.get(job["urls"]["result"], params={"format": "tsv"}).text
    assert "stream" not in job["urls"]
    assert http.get(f"/jobs/{job['id']}/stream").status_code == 422


def test_the_pages_report_names_its_folder_whichever_is_asked_for_first(client, http, tmp_path):
    id = client.wait(client.submit(written(tmp_path, "rest.edf"), **MARKS))["id"]
    http.put(f"/ui/jobs/{id}", json={"folder": "sub-7"})

    plain, named = http.get(f"/jobs/{id}/report"), http.get(f"/ui/jobs/{id}/download/report")

    assert "<h1>rest.edf" in plain.text and "<h1>sub-7/rest.edf" in named.text


def is_private(path):
    return not stat.S_IMODE(path.stat().st_mode) & 0o077


def test_what_the_server_writes_is_its_users_alone(server, client, http, tmp_path):
    """The server's data folder was there before it, open to all."""
    with zipfile.ZipFile(source := tmp_path / "a.zip", "w") as archive:
        archive.write(written(tmp_path, "a.edf"), "a.edf")
    job = client.wait(client.submit(source, **MARKS))
    for route in ("report", "repairs", "result?format=fif"):
        assert http.get(f"/jobs/{job['id']}/{route}").status_code == 200

    root = server.data_dir
    own = [*root.glob(f"uploads/{job['upload']}/**/*"), *root.glob(f"jobs/{job['id']}/**/*")]

    assert len(own) > 10
    assert [path for path in [root, *root.iterdir(), *own] if not is_private(path)] == []


def test_an_empty_data_folder_that_is_open_to_all_is_closed(tmp_path):
    tmp_path.chmod(0o755)

    with DataFolder(tmp_path).owned():
        assert is_private(tmp_path)
