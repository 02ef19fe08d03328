"""What the page shows is what it sends, and what it doubts is on show."""

import csv

import mne
import pytest
from playwright.sync_api import expect

from nasion.recording import simulate
from web.browsing import (
    cell,
    downloaded,
    drawn,
    field,
    job_on_show,
    marked,
    newest,
    opened,
    press,
    repaired,
    row_of,
    saved,
    tiny,
)


def test_repair_all_sends_the_options_on_show_and_waits_for_uploads(page, http, tmp_path):
    first, second, third = (saved(tiny(), tmp_path / f"{name}_raw.fif") for name in "abc")
    opened(page, first)
    field(page, "model").select_option("spline")
    field(page, "bad_channels").fill("Cz")
    page.set_input_files("#files", second)
    expect(page.locator("#name")).to_have_text(second.name)
    drawn(page)
    field(page, "exclude").fill("O1")
    field(page, "check").uncheck()
    held = []
    page.route("**/uploads", lambda route: held.append(route))
    page.set_input_files("#files", third)
    page.locator("#items a", has_text=second.name).first.click()
    expect(page.locator("#shared")).to_contain_text("All with kriging; Check off. Each keeps")

    press(page, "Repair all")
    expect(page.locator("#items li").first).to_contain_text("Starts once it is uploaded")
    expect(page.locator("#items li").nth(2)).to_contain_text("Job ")
    held[0].continue_()
    expect(page.locator("#items li").first).to_contain_text("Job ")

    sent = {job["filename"]: job["options"] for job in newest(http, 3)}
    assert [sent[path.name]["bad_channels"] for path in (first, second, third)] == [["Cz"], [], []]
    assert [sent[path.name]["exclude"] for path in (first, second, third)] == [[], ["O1"], []]
    assert {(options["model"], options["check"]) for options in sent.values()} == {
        ("kriging", False)
    }


def test_a_click_or_a_name_marks_just_what_it_means(page, tmp_path):
    raw = tiny().rename_channels({"T7": "T3", "T8": "T4"})
    raw.rename_channels(lambda name: f"EEG {name}-A1A2_linked")
    raw.set_annotations(mne.Annotations([4], [2], ["BAD_pop"], ch_names=[[raw.ch_names[0]]]))
    opened(page, saved(raw, tmp_path / "a_raw.fif"))
    channels, (fp1, t3, cz) = field(page, "bad_channels"), (raw.ch_names[k] for k in (0, 7, 9))

    page.mouse.click(*cell(page, 0, 5))
    expect(page.locator("#refusal")).to_contain_text("is marked in the file itself")
    expect(channels).to_have_value("")

    channels.press_sequentially("T7")
    expect(marked(page)).to_have_text([fp1, t3])
    page.locator("#head text").get_by_text("Cz", exact=True).click(delay=100)
    expect(channels).to_have_value(f"T7, {cz}")
    page.mouse.click(*cell(page, 7, 5))
    expect(channels).to_have_value(cz)

    channels.fill("Cy")
    channels.blur()
    expect(page.locator("#refusal")).to_contain_text("has no channel 'Cy'")


def test_on_a_dense_cap_a_click_on_a_name_marks_that_channel(page, tmp_path):
    raw = simulate(2, 128, 64)
    page.set_viewport_size({"width": 1366, "height": 500})
    opened(page, saved(raw, tmp_path / "a_raw.fif"))
    page.get_by_label("Rows on show").select_option("Infinity")
    channels = field(page, "bad_channels")
    channels.fill("Cz, Fz")

    page.locator("#head .named text").get_by_text("Cz", exact=True).click()
    expect(channels).to_have_value("Fz")
    box = page.locator("#traces").bounding_box()
    height = (box["height"] - 52) / 64
    # Inside the name's letters, and outside its row.
    page.mouse.click(box["x"] + 75, box["y"] + 38 + (4 + 0.5 + 0.75) * height)
    expect(channels).to_have_value("")


def test_a_model_that_is_no_longer_offered_is_shown_as_such(page, http, tmp_path):
    opened(page, saved(tiny(), tmp_path / "a_raw.fif"))
    field(page, "model").select_option("spline")
    repaired(page, http)
    offer = http.get("/models").json()
    offer["models"] = [model for model in offer["models"] if model["name"] != "spline"]
    page.route("**/models", lambda route: route.fulfill(json=offer))
    page.reload()

    press(page, "Change marks")

    expect(page.locator("[name=model] option:checked")).to_have_text("spline (not offered)")
    field(page, "model").select_option("kriging")
    assert repaired(page, http)["options"]["model"] == "kriging"


def test_a_refused_option_is_explained_in_plain_words_and_shown(page, tmp_path):
    page.refusals = [422]
    opened(page, saved(tiny(), tmp_path / "a_raw.fif"))

    for name, text, words in [
        ("max_error", "0,5", "Max error: give a number, with a point for decimals, not '0,5'."),
        ("steps", "0", "Steps: give 1 or more, not '0'."),
        ("channel_delays", "Cz:a", "Channel delays: give a whole number, not 'a'."),
    ]:
        field(page, name).fill(text)
        page.get_by_text("More options").click()
        press(page, "Repair")
        expect(page.locator("#refusal")).to_have_text(words)
        expect(page.locator(f"[name={name}]")).to_be_focused()
        expect(page.locator("#items li").first).to_contain_text("Needs attention")
        field(page, name).fill("")
        expect(page.locator("#items li").first).to_contain_text("Not started")


@pytest.mark.parametrize(("bad", "verdict"), [("Cz", "check"), ("Cz, P3", "good")])
def test_page_report_and_table_give_one_verdict(page, http, tmp_path, bad, verdict):
    raw = tiny()
    raw._data[raw.ch_names.index("P3")] = 0
    opened(page, saved(raw, tmp_path / "a_raw.fif"))
    field(page, "bad_channels").fill(bad)
    job = repaired(page, http)

    table = downloaded(page, "Table of all jobs (CSV)").path().read_text("utf-8-sig")
    [line] = [row for row in csv.DictReader(table.splitlines()) if row["job"] == job["id"]]
    assert (line["verdict"], line["submitted"][:19]) == (verdict, job["created_at"][:19])
    expect(row_of(page, job).locator(f".state.{verdict}")).to_have_text(verdict.capitalize())
    expect(page.locator("#verdict strong")).to_have_text(verdict.capitalize())
    expect(page.locator("#verdict li")).to_have_text(job["summary"]["reasons"])
    report = http.get(job["urls"]["report"]).text
    assert f"Verdict: {verdict}" in report
    assert line["look_again"] in report
    assert ("P3" in line["look_again"]) == (verdict == "check")


def test_keys_work_after_a_button_and_a_double_click_presses_once(page, http, tmp_path):
    opened(page, saved(simulate(300, 64, 4), tmp_path / "a_raw.fif"))
    field(page, "bad_channels").fill("Fp2")
    field(page, "bad_spans").fill("20-21:F7")
    repaired(page, http)
    drawn(page)

    press(page, "Next repair")
    page.keyboard.press("n")
    expect(page.locator("#spoken")).to_contain_text("Repair 2 of 2. F7")
    page.keyboard.press("o")
    expect(page.get_by_label("Original")).not_to_be_checked()

    press(page, "Change marks")
    field(page, "model").select_option("zuna1.1-random")
    field(page, "fill").select_option("draw")  # slow enough to be canceled
    press(page, "Repair")
    job = job_on_show(page, http)
    page.locator("#cancel").hover()
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#again")).to_be_visible()
    with page.expect_request("**/ui/table"):  # so that any earlier request has been seen
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        press(page, "Table of all jobs (CSV)")
    assert page.url.endswith(job["id"])
    assert sum(url.endswith("/copy") for _, url in page.sent) == 1


def test_a_refusal_that_comes_after_its_correction_is_not_shown(page, http, tmp_path):
    page.refusals = [422]
    opened(page, saved(tiny(), tmp_path / "typo_raw.fif"))
    held = []
    page.route("**/jobs", lambda route: held.append(route), times=1)
    field(page, "bad_channels").fill("Czz")
    with page.expect_request("**/jobs"):
        press(page, "Repair")
    field(page, "bad_channels").fill("Cz")
    expect(page.locator("#start")).to_be_disabled()

    held[0].continue_()

    expect(page.locator("#start")).to_be_enabled()
    expect(page.locator("#items li").first).to_contain_text("Not started")
    expect(page.locator("#refusal")).to_be_hidden()
    assert repaired(page, http)["options"]["bad_channels"] == ["Cz"]
