"""The page never loses a user's marks, and a fault of the network costs nothing."""

import json

from playwright.sync_api import expect

from web.browsing import (
    cell,
    drawn,
    field,
    job_on_show,
    marked,
    opened,
    press,
    repaired,
    saved,
    tiny,
)


def test_marks_survive_a_reload_and_can_be_undone(page, tmp_path):
    opened(page, saved(tiny(), tmp_path / "a_raw.fif"))
    channels, spans = field(page, "bad_channels"), field(page, "bad_spans")
    page.mouse.click(*cell(page, 9, 5))
    expect(channels).to_have_value("Cz")
    spans.press_sequentially("1-2:F3")
    page.mouse.click(*cell(page, 14, 5))
    expect(channels).to_have_value("Cz, Pz")
    channels.press("End")
    channels.press_sequentially(", O1")

    page.reload()  # in the middle of typing
    expect(marked(page)).to_have_text(["F3", "Cz", "Pz", "O1"])
    for text in ("Cz, Pz", "Cz"):
        channels.press("Control+z")
        expect(channels).to_have_value(text)
    press(page, "Undo")
    expect(spans).to_have_value("")
    expect(marked(page)).to_have_text(["Cz"])
    page.keyboard.press("Control+Shift+Z")
    expect(spans).to_have_value("1-2:F3")

    press(page, "Discard")
    press(page, "Keep")
    other_tab = page.context.new_page()
    other_tab.goto(page.url)
    expect(marked(other_tab)).to_have_text(["F3", "Cz"])
    press(other_tab, "Redo")
    expect(channels).to_have_value("Cz, Pz")
    address = page.url.partition("#")[2]
    press(page, "Discard")
    press(page, "Discard marks")
    expect(other_tab.locator(f"#items a[href='#{address}']")).to_have_count(0)


def test_a_draft_outlives_its_job_and_even_its_upload(page, http, tmp_path):
    page.refusals = [404]
    opened(page, source := saved(tiny(), tmp_path / "a_raw.fif"))
    field(page, "bad_channels").fill("Cz")
    first = repaired(page, http)
    with page.expect_response("**/copy") as copied:
        press(page, "Change marks")
    copy = copied.value.json()["id"]
    field(page, "bad_spans").fill("1-2:F3")

    http.delete(first["urls"]["self"]).raise_for_status()
    page.reload()
    drawn(page)
    http.delete(f"/uploads/{copy}").raise_for_status()  # as after a day
    page.reload()
    with page.expect_file_chooser() as choosing:
        press(page, "Choose it again…")
    choosing.value.set_files(source)

    assert repaired(page, http)["summary"]["message"].startswith("Rebuilt Cz and 1 span of F3")


def test_a_draft_of_the_first_release_still_opens(page, http, tmp_path):
    path = saved(tiny(), tmp_path / "a_raw.fif")
    upload = http.post("/uploads", files={"file": (path.name, path.read_bytes())}).json()["id"]
    draft = {"id": "12", "name": path.name, "values": {"bad_channels": "Cz"}, "upload": upload}
    page.evaluate("text => sessionStorage.setItem('drafts', text)", json.dumps([draft]))
    page.evaluate("location.hash = '12'")

    page.reload()

    expect(marked(page)).to_have_text(["Cz"])


def test_after_a_network_fault_all_goes_on_and_no_job_is_made_twice(page, http, tmp_path):
    page.refusals = ["none"]
    expect(page.locator("#welcome")).to_be_visible()
    page.context.set_offline(True)
    page.set_input_files("#files", saved(tiny(), tmp_path / "twice_raw.fif"))
    expect(page.locator("#offline")).to_be_visible()
    expect(page.locator("#alert")).to_contain_text("Those files are kept")
    page.once("dialog", lambda warning: warning.dismiss())
    with page.expect_event("dialog"):  # leaving now would lose the recording
        page.evaluate("setTimeout(() => location.reload())")

    page.route("**/uploads", lambda route: route.abort(), times=1)  # and again in the upload
    page.context.set_offline(False)
    drawn(page)
    expect(page.locator("#offline")).to_be_hidden()

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    page.route("**/jobs", lose_the_answer, times=1)
    press(page, "Repair")
    expect(page.locator("#refusal")).to_contain_text("No answer came")
    page.reload()
    press(page, "Repair")
    job = job_on_show(page, http)

    listed = http.get("/jobs").json()["jobs"]
    assert [one["id"] for one in listed if one["filename"] == "twice_raw.fif"] == [job["id"]]
    expect(page.locator(".banner:visible")).to_have_count(0)
