"""Files and jobs are told apart, and nothing that was dropped goes missing in silence."""

import csv
import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect

from nasion.recording import simulate
from nasion_service.server.routes.page import distinct_name
from web.browsing import (
    downloaded,
    drawn,
    drop,
    field,
    opened,
    press,
    repaired,
    row_of,
    saved,
    tiny,
)


def names(page, count):
    rows = page.locator("#items li").all()[:count]
    return ["".join(row.locator(".folder, .name").all_text_contents()) for row in rows]


def test_a_dropped_study_keeps_its_folders_and_its_order(page, tmp_path):
    study, raw = tmp_path / "study", simulate(5, 128, 4)
    for name in ("sub-2/rest.fif", "sub-2/rest-2.fif", "sub-10/rest.fif"):
        saved(raw, tmp_path / "a_raw.fif").rename(tmp_path / "moved")
        (study / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "moved").rename(study / name)
    simulate(1400, 64, 4).save(study / "sub-10/split_raw.fif", split_size="2MB")
    assert (study / "sub-10/split_raw-1.fif").exists()
    with zipfile.ZipFile(study / "sub-10/zipped.zip", "w") as archive:
        archive.write(study / "sub-2/rest.fif", "inner.fif")
    (study / "sub-2/notes.txt").write_text("Cz was loose.")
    (study / "consent.pdf").write_text("%PDF")

    drop(page, study)

    expect(page.get_by_text("Not started")).to_have_count(5)
    listed = ["sub-2/rest.fif", "sub-2/rest-2.fif", "sub-10/rest.fif", "sub-10/split_raw.fif"]
    assert names(page, 5) == [f"study/{name}" for name in [*listed, "sub-10/zipped.zip"]]
    expect(page.locator("#left-out li")).to_contain_text(["consent.pdf", "sub-2/notes.txt"])
    field(page, "check").uncheck()
    press(page, "Repair all")
    expect(page.locator("#items li").nth(4)).to_contain_text("Job ")
    expect(page.get_by_text("Starting")).to_have_count(0)
    page.evaluate("localStorage.clear()")  # as in a colleague's browser
    page.reload()
    name = downloaded(page, "Download").suggested_filename
    assert name == f"study_sub-2_rest_repaired_{page.url.partition('#')[2][:6]}_raw.fif"
    assert names(page, 5) == [f"study/{name}" for name in [*listed, "sub-10/inner.fif"]]


def test_missing_parts_can_be_added(page, tmp_path):
    page.refusals = [422]
    tiny().export(tmp_path / "trio.vhdr")
    page.set_input_files("#files", tmp_path / "trio.eeg")
    expect(page.locator("#items li").first).to_contain_text("trio.eegNeeds attention")

    with page.expect_file_chooser() as choosing:
        press(page, "Add a missing file…")
    choosing.value.set_files(tmp_path / "trio.vhdr")
    expect(page.locator("#notice")).to_contain_text("trio.vmrk")
    drop(page, tmp_path / "trio.vmrk")

    drawn(page)
    expect(page.locator("#items li").first).to_have_text("trio.vhdrNot started")
    expect(page.get_by_text("Not started")).to_have_count(1)


def test_the_positions_of_a_csv_can_be_changed_in_every_way(page, http, tmp_path):
    page.refusals = [422]
    raw = simulate(5, 128, 6)
    table, header = tmp_path / "headset.csv", ",".join(raw.ch_names)
    np.savetxt(table, 1e6 * raw.get_data().T, "%.2f", ",", header=header, comments="")
    lines = [["name", "x", "y", "z"], *([ch["ch_name"], *ch["loc"][:3]] for ch in raw.info["chs"])]
    for name, delimiter in [("electrodes.tsv", "\t"), ("a.csv", ","), ("b.csv", ",")]:
        with (tmp_path / name).open("w", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(lines)
    page.set_input_files("#files", [table, tmp_path / "electrodes.tsv"])
    field(page, "sfreq").fill("128")
    page.keyboard.press("Enter")
    drawn(page)

    for name in ("a.csv", "b.csv"):
        field(page, "montage")
        with page.expect_file_chooser() as choosing:
            press(page, "Use a positions file…")
        choosing.value.set_files(tmp_path / name)
        expect(field(page, "montage")).to_have_value(name)
        assert repaired(page, http)["options"]["montage"] == name
        press(page, "Change marks")
        expect(page.locator("#marking")).to_be_visible()
    field(page, "montage").fill("biosemi64")
    assert repaired(page, http)["options"]["montage"] == "biosemi64"


def test_two_jobs_on_one_file_differ_in_the_list_and_in_every_download(page, http, tmp_path):
    opened(page, saved(tiny(), tmp_path / "a_raw.fif"))
    field(page, "bad_channels").fill("Cz")
    first = repaired(page, http)
    press(page, "Change marks")
    field(page, "bad_channels").fill("Pz")
    second = repaired(page, http)

    expect(row_of(page, first)).to_contain_text(f"Cz · krigingJob {first['id'][:6]} · ")
    expect(row_of(page, second)).to_contain_text(f"Pz · krigingJob {second['id'][:6]} · ")
    offered = page.locator("#format option").count()
    assert offered >= 4
    for index in range(offered):
        page.get_by_label("Format").select_option(index=index)
        assert second["id"][:6] in downloaded(page, "Download").suggested_filename
    assert downloaded(page, "Report").suggested_filename == f"a_raw_report_{second['id'][:6]}.html"


@pytest.mark.parametrize(
    ("name", "folder", "expected"),
    [
        ("a_repaired-epo.fif", "", "a_repaired_abcdef-epo.fif"),
        ("sub-01_eeg_repaired.edf", "ds/sub-01/eeg", "ds_sub-01_eeg_repaired_abcdef.edf"),
        ("a.b_repaired.zip", "é" * 100, "é" * 19 + "_a.b_repaired_abcdef.zip"),
    ],
)
def test_a_download_is_named_for_its_folder_and_job(name, folder, expected):
    assert distinct_name(name, folder, "abcdef" + "0" * 26) == expected


def test_the_address_of_a_job_shows_it_however_old_or_says_that_it_is_gone(page, http, tmp_path):
    page.refusals = [404]
    content = saved(simulate(2, 128, 4), tmp_path / "a_raw.fif").read_bytes()
    old = http.post("/jobs", files={"file": ("a_raw.fif", content)}).json()
    # A list that leaves it out saves making fifty newer jobs.
    elsewhere = f"{page.origin}/ui/jobs?only=none"
    page.route("**/ui/jobs?*", lambda route: route.continue_(url=elsewhere))
    page.reload()
    expect(page.locator("#review")).to_be_visible()
    expect(page.locator("#items li")).to_have_count(0)

    page.goto(f"{page.origin}/#{old['id']}")
    expect(page.locator("#name")).to_have_text("a_raw.fif")
    drawn(page)
    http.delete(old["urls"]["self"])
    page.reload()
    expect(page.get_by_text("This job is no longer here")).to_be_visible()
    expect(page.locator("#welcome")).to_be_hidden()


def test_on_a_dark_phone_long_names_are_whole_and_the_path_is_open(page, http, tmp_path):
    page.set_viewport_size({"width": 360, "height": 740})
    long = "sub-0001_ses-baseline_task-restingstateeyesclosed_acq-highdensity_run-{}_eeg_raw.fif"
    opened(page, *(saved(tiny(), tmp_path / long.format(run)) for run in (1, 2)))
    page.emulate_media(color_scheme="dark")
    field(page, "bad_channels").fill("Cz")
    job = repaired(page, http)

    for name in (page.locator("#name"), row_of(page, job).locator(".name")):
        expect(name).to_have_text(long.format(1))
        assert name.evaluate("node => node.scrollWidth") == name.bounding_box()["width"] > 250
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("#download")).to_be_in_viewport()
    drawn(page)
    corner = "canvas => canvas.getContext('2d').getImageData(1, 1, 1, 1).data[0]"
    assert page.locator("#traces canvas").evaluate(corner) < 64
