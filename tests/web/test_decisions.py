"""The preview is what the job does, and a person's decisions last."""

import csv
import re

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from playwright.sync_api import expect

from nasion.recording import simulate
from nasion_service.cli import main
from web.browsing import (
    SHARE,
    cell,
    choose,
    downloaded,
    drawn,
    field,
    job_on_show,
    marked,
    opened,
    press,
    repaired,
    saved,
    searched,
    tiny,
    until_shaded,
)

RATE = 128


def spoiled(seconds=60):
    """P3 is flat, C4 noisy, O1 pops at 4 s and 24 s, F3 drifts, and two stretches are loud."""
    raw, rng = simulate(seconds, RATE), np.random.default_rng(0)
    data, row = raw._data, raw.ch_names.index
    for start in (14, 44):
        data[:, start * RATE : (start + 2) * RATE] *= 8
    data[row("P3")] = 0
    data[row("C4")] += 150e-6 * rng.standard_normal(raw.n_times)
    data[row("F3")] += 400e-6 * np.sin(2 * np.pi * 0.2 * raw.times)
    for start in (4, 24):
        data[row("O1"), start * RATE : (start + 1) * RATE] += 1e-3
    return raw


def box(page, label):
    return page.get_by_role("checkbox", name=label, exact=" at " not in label).first


def rows(table):
    return list(csv.DictReader(table.read_text().splitlines(), dialect="excel-tab"))


def kept(download, folder):
    download.save_as(path := folder / download.suggested_filename)
    return path


def test_decisions_give_the_command_the_pages_own_result(page, http, tmp_path):
    opened(page, source := saved(spoiled(), tmp_path / "a_raw.fif"))
    field(page, "detect").check()
    field(page, "bad_channels").fill("T8")
    field(page, "bad_spans").fill("30-31.5:Fz, 58-70:Pz")
    field(page, "bad_spans").blur()
    searched(page)
    expect(page.locator("#findings li", has_text="F3")).to_contain_text("Hz is spoiled")

    box(page, "Mark C4").uncheck()
    for refused in page.get_by_role("checkbox", name=re.compile("Mark O1 at 2[345]")).all():
        refused.uncheck()
    page.get_by_role("checkbox", name="Reject Loud at").first.check()
    until_shaded(page, "rejected-pale")
    page.reload()
    searched(page)
    expect(box(page, "Mark C4")).not_to_be_checked()
    of_draft = kept(downloaded(page, "Save marks"), tmp_path)
    summary = repaired(page, http)["summary"]

    rebuilt = {one["channel"]: one for one in summary["rebuilt"]}
    assert {"P3", "T8", "Fz", "Pz", "O1", "F3"} <= rebuilt.keys() and "C4" not in rebuilt
    assert [stop < 10 * RATE for _, stop in rebuilt["O1"]["spans"]] == [True]
    assert [one["marked"] for one in summary["stretches"]] == [True, False]
    expect(page.locator(".repair", has_text="F3").first).to_contain_text("only 0–")
    on_page = mne.io.read_raw(kept(downloaded(page, "Download"), tmp_path))
    page.get_by_label("Format").select_option("marks")
    of_job = kept(downloaded(page, "Download"), tmp_path)
    for table in (of_draft, of_job):
        assert {row["repair"] for row in rows(table) if row["channel"] == "C4"} == {"no"}
        output = tmp_path / f"{table.stem}_raw.fif"
        assert main(["reconstruct", str(source), "--marks", str(table), "-o", str(output)]) == 0
        by_command = mne.io.read_raw(output)
        assert_allclose(by_command.get_data(), on_page.get_data(), atol=1e-10)
        assert_array_equal(by_command.annotations.onset, on_page.annotations.onset)

    press(page, "Change marks")
    expect(box(page, "Mark P3")).to_be_checked()
    expect(box(page, "Mark C4")).not_to_be_checked()
    assert repaired(page, http)["summary"]["rebuilt"] == summary["rebuilt"]


def test_a_table_of_the_command_opens_on_the_page(page, http, tmp_path):
    page.refusals = [422]
    sources = [saved(spoiled(), tmp_path / f"study/p{k}/a_raw.fif") for k in (1, 2)]
    table = tmp_path / "marks.tsv"
    assert main(["detect", str(tmp_path / "study"), "-o", str(table)]) == 0
    lines = table.read_text().splitlines()
    edited = [x.replace("yes", "no") if x.startswith("p2/a_raw.fif\tP3") else x for x in lines]
    table.write_text("\n".join([*edited, "p2/a_raw.fif\tCz\t\t\t\t\tyes"]))

    page.set_input_files("#folder", sources[1].parent)
    searched(page)
    choose(page, "Open marks…", sources[0])
    expect(page.locator("#alert")).to_contain_text("a_raw.fif: ")
    choose(page, "Open marks…", table)
    expect(box(page, "Mark C4")).to_be_checked()
    expect(box(page, "Mark P3")).not_to_be_checked()
    press(page, "Undo")
    expect(marked(page)).to_have_count(0)
    press(page, "Redo")
    page.mouse.click(*cell(page, 17, 4.5))  # takes back the first of O1's pops
    expect(page.get_by_role("checkbox", name="Mark O1 at").first).not_to_be_checked()

    rebuilt = {one["channel"]: one for one in repaired(page, http)["summary"]["rebuilt"]}
    assert {"Cz", "C4"} <= rebuilt.keys() and "P3" not in rebuilt
    assert all(start > 20 * RATE for start, _ in rebuilt["O1"]["spans"])


def test_a_users_own_mark_outlasts_a_suspect_that_overlaps_it(page, tmp_path):
    opened(page, saved(spoiled(), tmp_path / "a_raw.fif"))
    searched(page)
    until_shaded(page, "suspect-shade")
    field(page, "bad_spans").fill("3-4.5:O1")

    box(page, "Mark O1").check()
    box(page, "Mark O1").uncheck()

    expect(field(page, "bad_spans")).to_have_value("3-4.5:O1")
    expect(marked(page)).to_have_text(["O1"])


def test_with_detect_a_mark_changes_the_preview_as_it_does_the_job(page, http, tmp_path):
    raw = tiny()
    raw._data[raw.ch_names.index("C3")] = raw._data[raw.ch_names.index("Cz")]
    opened(page, saved(raw, tmp_path / "a_raw.fif"))
    field(page, "detect").check()
    expect(marked(page)).to_have_text(["C3", "Cz"])

    page.mouse.click(*cell(page, 0, 5))
    field(page, "bad_channels").fill("Cz")  # so its twin is no longer bridged to anything
    field(page, "bad_channels").blur()
    searched(page)
    promised = marked(page).all_text_contents()

    job = repaired(page, http)
    assert promised == [one["channel"] for one in job["summary"]["rebuilt"]] == ["Cz"]
    assert job["options"]["detect"] and not job["options"]["marks"]


@pytest.mark.parametrize("keeps_one", [False, True])
def test_reject_takes_every_stretch_that_is_not_kept(page, http, tmp_path, keeps_one):
    opened(page, saved(spoiled(), tmp_path / "a_raw.fif"))
    field(page, "reject").check()
    searched(page)
    expect(box(page, "Reject Loud")).to_be_checked()
    if keeps_one:
        page.get_by_role("checkbox", name="Reject Loud at").last.uncheck()
        until_shaded(page, "loud-pale")
        assert not page.evaluate(SHARE, "rejected-pale")

    job = repaired(page, http)

    assert [one["marked"] for one in job["summary"]["stretches"]] == [True, not keeps_one]
    assert job["summary"]["rebuilt"] == []


def test_a_job_of_detect_is_shown_and_can_be_taken_up(page, http, tmp_path):
    content = saved(spoiled(), tmp_path / "a_raw.fif").read_bytes()
    job = http.post("/jobs", files={"file": ("a_raw.fif", content)}, data={"kind": "detect"}).json()

    page.goto(f"{page.origin}/#{job['id']}")

    expect(page.locator("#verdict")).to_contain_text("once repaired with Detect")
    drawn(page)
    assert not page.evaluate(SHARE, "rebuilt-pale")
    assert "P3" in {row["channel"] for row in rows(downloaded(page, "Download").path())}
    assert job_on_show(page, http)["kind"] == "detect"
    press(page, "Change marks")
    expect(box(page, "Mark P3")).to_be_checked()
