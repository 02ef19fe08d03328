"""Each control does what it says, or says why not."""

import mne
import numpy as np
import pytest
from playwright.sync_api import expect

from nasion.recording import simulate
from web.browsing import (
    choose,
    downloaded,
    drawn,
    field,
    newest,
    opened,
    press,
    repaired,
    row_of,
    saved,
    searched,
    tiny,
    until_shaded,
)

CALIBRATE = "Use a calibration or a recording…"


def as_csv(raw, path, timed=False):
    path.parent.mkdir(exist_ok=True)
    columns = np.c_[raw.times[:, None][:, : int(timed)], 1e6 * raw.get_data().T]
    header = ",".join(["time"] * timed + raw.ch_names)
    np.savetxt(path, columns, "%.7f", ",", header=header, comments="")
    return path


def test_a_real_recording_is_the_calibration_of_another(page, http, shared, tmp_path):
    whole = mne.io.read_raw(shared / "recordings/bench/eegmat_19ch_raw.fif", preload=True)
    earlier = saved(whole.copy().crop(0, 40), tmp_path / "day1/rest_raw.fif")
    opened(page, saved(whole.copy().crop(50, 69.998), tmp_path / "day2/rest_raw.fif"))
    field(page, "bad_channels").fill("Cz")

    field(page, "calibration")
    choose(page, CALIBRATE, earlier)

    expect(field(page, "calibration")).to_have_value("calibration_rest_raw.fif")
    searched(page)
    expect(page.locator("#facts")).to_have_text("19 EEG channels · 500 Hz · 20 s")
    assert repaired(page, http)["summary"]["calibration"]["channels"] >= 17
    until_shaded(page, "rebuilt-pale")
    expect(page.locator("#facts")).to_have_text("19 EEG channels · 500 Hz · 20 s")
    assert "<h1>rest_raw.fif " in downloaded(page, "Report").path().read_text()


def test_a_calibration_of_several_files_stays_beside_a_csv_and_can_be_taken_back(
    page, server, http, tmp_path
):
    simulate(30, 128).export(tmp_path / "earlier.vhdr")
    opened(page, as_csv(tiny(), tmp_path / "now.csv", timed=True))
    field(page, "bad_channels").fill("Cz")
    field(page, "calibration")

    choose(page, CALIBRATE, *tmp_path.glob("earlier.*"))
    expect(field(page, "calibration")).to_have_value("earlier.vhdr")
    job = repaired(page, http)
    drawn(page)
    assert (job["filename"], bool(job["summary"]["calibration"])) == ("now.csv", True)
    expect(page.locator("#facts")).to_contain_text("10 s")

    press(page, "Change marks")
    searched(page)
    field(page, "calibration")
    press(page, "Remove Calibration")
    expect(field(page, "calibration")).to_have_value("")
    job = repaired(page, http)
    assert job["summary"]["calibration"] is None
    assert [x.name for x in (server.data_dir / "uploads" / job["upload"]).glob("*.*")] == [
        "now.csv"
    ]


def test_repair_all_gives_no_file_the_way_to_read_another(page, http, tmp_path):
    page.refusals = [422]
    opened(page, as_csv(simulate(10, 256), tmp_path / "timed.csv", timed=True))
    field(page, "bad_spans").fill("2-3:Cz")
    page.set_input_files("#files", as_csv(tiny(), tmp_path / "bare.csv"))
    expect(page.locator("#notice")).to_contain_text("Set Sfreq, in Hz.")
    page.locator("#notice [name=sfreq]").fill("128")
    page.keyboard.press("Enter")
    searched(page)
    for name, text in [("montage", "biosemi64"), ("exclude", "O1"), ("channels", "Cz, Pz, Oz")]:
        field(page, name).fill(text)
        page.keyboard.press("Enter")
        expect(page.locator("#more-count")).not_to_be_empty()
        searched(page)
    field(page, "fill").select_option("mean")
    expect(page.locator("#shared")).to_contain_text("kriging; Channels Cz, Pz, Oz; Fill mean. Each")

    press(page, "Repair all")

    expect(page.locator("#items li").nth(1)).to_contain_text("Cz")
    jobs = {job["filename"]: job for job in newest(http, 2)}
    reading = {
        x: [jobs[x]["options"][name] for name in ("sfreq", "montage", "exclude")] for x in jobs
    }
    assert reading == {"timed.csv": [None, None, []], "bare.csv": [128, "biosemi64", ["O1"]]}
    summary = jobs["timed.csv"]["summary"]
    assert (summary["rebuilt"][0]["spans"], summary["fill"]) == ([[512, 768]], "mean")
    downloaded(page, "Download").save_as(result := tmp_path / "result_raw.fif")
    assert mne.io.read_raw(result).ch_names == ["Cz", "Pz", "Oz"]


def test_nihon_kohden_and_brainvision_are_two_recordings_and_later_parts_join(
    page, server, http, shared, tmp_path
):
    tiny().export(tmp_path / "trio.vhdr")
    parts = sorted((shared / "recordings/cases/nihon_kohden").iterdir())
    labels, *others = parts
    assert labels.suffix == ".21E"
    opened(page, *others, *tmp_path.glob("trio.*"))
    expect(page.get_by_text("Not started")).to_have_count(2)
    expect(page.locator("#remarks")).to_contain_text(".21E file is missing")

    page.set_input_files("#files", labels)

    expect(page.locator("#remarks")).not_to_contain_text(".21E file is missing")
    expect(page.get_by_text("Not started")).to_have_count(2)
    press(page, "Repair all")
    expect(page.get_by_text("Not started").or_(page.get_by_text("Starting"))).to_have_count(0)
    assert {
        job["filename"]: sorted(
            x.name for x in server.data_dir.glob(f"uploads/{job['upload']}/*.*")
        )
        for job in newest(http, 2)
    } == {
        "MB0400FU.EEG": [x.name for x in parts],
        "trio.vhdr": ["trio.eeg", "trio.vhdr", "trio.vmrk"],
    }


def test_a_download_does_not_wait_for_another_and_a_failed_delete_says_so(page, http, tmp_path):
    page.refusals = ["none"]
    opened(page, saved(tiny(), tmp_path / "a_raw.fif"))
    job, held = repaired(page, http), []
    page.route("**/download/edf", lambda route: held.append(route), times=1)
    page.get_by_label("Format").select_option("edf")
    press(page, "Download")
    expect(page.locator("#preparing")).to_contain_text("Preparing a_raw.fif: EDF")

    page.get_by_label("Format").select_option("fif")
    assert downloaded(page, "Download").suggested_filename.endswith(".fif")
    with page.expect_download() as first:
        held[0].continue_()
    assert first.value.suggested_filename.endswith(".edf")
    expect(page.locator("#preparing")).to_be_hidden()

    page.context.set_offline(True)
    press(page, "Delete")
    press(page, "Delete job")
    expect(page.locator("#alert")).to_contain_text("That was not done")
    expect(row_of(page, job)).to_have_attribute("aria-current", "true")
    assert http.get(job["urls"]["self"]).is_success


def test_notes_speak_of_the_pages_own_controls(page, http, tmp_path):
    page.refusals = [422]
    raw = tiny()
    raw._data[raw.ch_names.index("P3")] = 0
    opened(page, saved(raw, tmp_path / "a_raw.fif"))
    field(page, "bad_channels").fill("Cz")
    field(page, "max_error").fill("0")
    field(page, "fill").select_option("draw")
    field(page, "mode").select_option("denoise")
    press(page, "Repair")
    expect(page.locator("#refusal")).to_contain_text("not kriging: use Model: zuna1.1.")
    field(page, "mode").select_option("repair")

    summary = repaired(page, http)["summary"]

    assert summary["fill"] == "draw" and "set detect=true" in " ".join(summary["warnings"])
    for words in ("or tick Detect.", "is above Max error."):
        expect(page.locator("#summary")).to_contain_text(words)
    assert not {"=", "`", "_"} & set(page.locator("#summary").inner_text())


@pytest.mark.usefixtures("shared")
def test_a_trained_zuna_repairs_on_the_page(page, http, tmp_path):
    opened(page, saved(tiny(), tmp_path / "a_raw.fif"))
    field(page, "bad_channels").fill("Cz")
    field(page, "model").select_option("zuna1.1-trained")
    field(page, "check").uncheck()

    summary = repaired(page, http)["summary"]

    assert summary["model"] == "zuna1.1-trained" and summary["weights_sha256"]
    expect(page.locator("#summary")).to_contain_text("Rebuilt Cz with zuna1.1-trained.")
    until_shaded(page, "rebuilt-pale")


def test_recordings_of_a_source_are_opened_where_they_lie(page, server, http):
    page.refusals = [409]
    study = server.data_dir.parent / "lab/on #the page"
    first, _ = (saved(tiny(seed), study / f"p{seed}/rest_raw.fif") for seed in (1, 2))
    press(page, "From the server")
    press(page, "on #the page/")
    press(page, "p1/")
    press(page, "rest_raw.fif")
    searched(page)
    expect(page.locator("#name")).to_have_text("lab/on #the page/p1/rest_raw.fif")
    page.get_by_label("Bad channels").fill("Cz")

    simulate(12, 128).save(first, overwrite=True)
    page.reload()
    expect(page.locator("#notice")).to_contain_text("has changed")
    press(page, "Open it as it is now")
    expect(page.locator("#facts")).to_contain_text("12 s")
    job = repaired(page, http)

    assert job["source"] == "lab/on #the page/p1/rest_raw.fif"
    assert job["summary"]["message"].startswith("Rebuilt Cz")
    assert not list(server.data_dir.glob(f"uploads/{job['upload']}/*.fif"))
    until_shaded(page, "rebuilt-pale")
    assert f"<h1>{job['source']} " in downloaded(page, "Report").path().read_text()
    press(page, "From the server")
    press(page, "on #the page/")
    press(page, "Add all in this folder")
    expect(page.get_by_text("Not started")).to_have_count(2)
    press(page, "Repair all")
    expect(page.locator("#items li").nth(1)).to_contain_text("p2/rest_raw.fifGood")
