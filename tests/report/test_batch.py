import csv
import io
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nasion.recording.simulation import simulate
from nasion.report import table
from nasion_service.cli import main


def rows_of(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


@pytest.fixture
def study(tmp_path):
    (folder := tmp_path / "study").mkdir()
    simulate(10, 128).save(folder / "a_raw.fif")
    flat = simulate(10, 128, seed=1)
    flat._data[flat.ch_names.index("P3")] = 0
    flat.save(folder / "b_raw.fif")
    (folder / "=c_raw.fif").write_bytes(b"not a recording")
    return folder


def test_the_table_has_every_file_and_the_worst_first(study, tmp_path):
    command = ["reconstruct", str(study), "-o", str(tmp_path / "out"), "--bad-channels=Cz"]

    for status in ("done", "skipped"):
        assert main(command) == 1
        failed, suspect, sound = rows_of((tmp_path / "out/nasion-summary.csv").read_bytes())

        assert (failed["recording"], failed["status"]) == ("'=c_raw.fif", "failed")
        assert failed["message"].startswith("'=c_raw.fif")
        assert (suspect["recording"], suspect["status"]) == ("b_raw.fif", status)
        assert "Suspect (flat), and left as recorded: P3." in suspect["look_again"]
        assert (sound["look_again"], sound["worst_channel"]) == ("", "Cz")
        assert 0 < float(sound["expected_nmse"]) < 0.5


@given(st.text('=+-@;,"\t\r\n a1é'))
@example("a;=1+1")
@example(' "@SUM(1)')
def test_no_cell_begins_a_formula_however_a_spreadsheet_splits_the_line(name):
    [row] = rows_of(table.as_csv([table.line(name, "failed", None, name)]))

    for cell in (row["recording"], row["message"]):
        assert cell.replace("'", "") == name
        for part in re.split("[;\t\r\n]", cell):
            assert not part.lstrip(' "').startswith(tuple("=+-@"))


@pytest.mark.slow
def test_a_report_is_made_when_it_is_missing_or_of_another_run(study, tmp_path, capsys):
    def run(*flags):
        assert main(["reconstruct", str(study / "a_raw.fif"), "-o", str(tmp_path), *flags]) == 0
        return capsys.readouterr().out

    run("--bad-channels=Cz", "--no-check", "--report")
    assert "already done" in run("--bad-channels=Cz", "--no-check", "--report")
    assert "a_raw_report.html" in run("--bad-channels=Pz", "--no-check")
    assert "Rebuilt Pz with kriging." in (tmp_path / "a_raw_report.html").read_text()
    (tmp_path / "a_raw_report.html").unlink()

    assert "a_raw_report.html" in run("--bad-channels=Pz", "--no-check", "--report")
    assert "Rebuilt Pz with kriging." in (tmp_path / "a_raw_report.html").read_text()


def test_a_server_gives_the_report_too(study, tmp_path, server):
    output, report = tmp_path / "a_raw.fif", tmp_path / "reports/a.html"
    flags = ["--bad-channels=Cz", "--server", server.url, "--report", str(report)]

    assert main(["reconstruct", str(study / "a_raw.fif"), "-o", str(output), *flags]) == 0
    assert "Rebuilt Cz with kriging." in report.read_text()


@pytest.mark.parametrize(("name", "way_out"), [("a_raw.fif", "--report last"), ("r.html", "none")])
def test_report_refuses_a_file_that_it_cannot_mean(study, tmp_path, capsys, name, way_out):
    command = ["reconstruct", "--report", str(study / name), str(study), "-o", str(tmp_path / "o")]

    assert main(command) == 1
    assert way_out in capsys.readouterr().err
    assert not (tmp_path / "o").exists()
