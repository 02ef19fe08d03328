import csv
import socket
import threading

import mne
import numpy as np
import pytest
import uvicorn
from numpy.testing import assert_array_equal
from playwright.sync_api import expect
from starlette.requests import Request
from starlette.responses import Response

from nasion.recording.simulation import simulate
from nasion_service.server.routes import AccessControl
from web.browsing import (
    SHARE,
    cell,
    downloaded,
    drawn,
    drop,
    job_on_show,
    press,
    saved,
    until_shaded,
)


def test_the_whole_journey(page, http, server, raw, tmp_path):
    raw._data[raw.ch_names.index("P3")] = 0
    raw.info["bads"] = ["T8"]
    raw.set_annotations(mne.Annotations([24], [1], ["BAD_pop"], ch_names=[["O1"]]))
    source = saved(raw, tmp_path / "sub-01_raw.fif")

    with page.expect_file_chooser() as choosing:
        press(page, "Choose files")
    choosing.value.set_files(source)
    drawn(page)
    expect(page.locator("#facts")).to_have_text("19 EEG channels · 256 Hz · 30 s")
    expect(page.locator("#head .marked title")).to_have_text(["T8", "O1"])

    page.get_by_label("Mark P3", exact=True).check()
    page.mouse.click(*cell(page, raw.ch_names.index("Cz"), 5))
    for row in (0, 3):
        page.mouse.move(*cell(page, row, 2))
        page.mouse.down()
        page.mouse.move(*cell(page, row, 4), steps=2)
        page.mouse.up()
    page.mouse.click(*cell(page, 0, 3))  # takes that span back
    page.get_by_label("Model").select_option("spline")
    page.reload()
    expect(page.get_by_label("Bad channels")).to_have_value("Cz")
    expect(page.get_by_label("Mark P3", exact=True)).to_be_checked()
    press(page, "Repair")

    expect(page.locator("#summary")).to_contain_text("Rebuilt Cz, T8, P3 and 2 spans of F3, O1")
    job = job_on_show(page, http)
    [(start, stop, channel)] = job["options"]["bad_spans"]
    assert (start, stop, channel) == (pytest.approx(2, 0.03), pytest.approx(4, 0.03), "F3")
    assert job["summary"]["model"] == "spline"
    drawn(page)
    assert page.evaluate(SHARE, "marked-pale") < 0.001 < page.evaluate(SHARE, "rebuilt-pale")
    press(page, "Previous repair")
    expect(page.locator("#spoken")).to_have_text("Repair 5 of 5. O1 · rebuilt partly")
    press(page, "Zoom in")
    expect(page.locator("#shown-time")).to_have_text("5 s")

    result = downloaded(page, "Download")
    result.save_as(path := tmp_path / result.suggested_filename)
    assert path.name == f"sub-01_repaired_{job['id'][:6]}_raw.fif"
    repaired, recorded = mne.io.read_raw_fif(path), mne.io.read_raw_fif(source)
    assert repaired.get_data("P3").std() > 1e-6
    assert_array_equal(repaired.get_data("Fp1"), recorded.get_data("Fp1"))
    assert job["summary"]["message"] in downloaded(page, "Report").path().read_text()
    assert page.sent.count(("POST", f"{server.url}/uploads")) == 1

    press(page, "Change marks")
    expect(page.get_by_label("Bad spans")).to_have_value(f"{start:g}-{stop:g}:F3")
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        press(page, "Discard")
    page.locator(f"#items a[href='#{job['id']}']").click()
    press(page, "Delete")
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        press(page, "Delete job")
    assert not list(server.data_dir.glob(f"*/{job['upload']}"))


def test_segments_appear_while_a_job_started_by_keyboard_runs(page, http, tmp_path):
    page.set_viewport_size({"width": 768, "height": 1024})
    page.set_input_files("#files", saved(simulate(900, 64, 4), tmp_path / "long_raw.fif"))
    drawn(page)

    page.locator("#traces").focus()
    for key in ["ArrowDown", "ArrowDown", "Space", "ArrowDown", "PageDown", "s", "Home"]:
        page.keyboard.press(key)
    expect(page.get_by_label("Bad channels")).to_have_value("Fp2")
    expect(page.get_by_label("Bad spans")).to_have_value("10-20:F7")
    assert page.evaluate("document.documentElement.scrollWidth") == 768
    page.get_by_label("Model").select_option("zuna1.1-random")
    page.get_by_text("More options").click()
    page.get_by_label("Fill").select_option("draw")
    page.locator("#start").press("Enter")

    until_shaded(page, "rebuilt-pale")
    expect(page.locator("#summary")).to_contain_text("of 45")
    page.locator("#cancel").press("Enter")
    expect(page.locator("#summary")).to_have_text("Canceled")
    assert job_on_show(page, http)["status"] == "canceled"


def test_a_trained_network_rebuilds_a_channel_well(page, http, shared, tmp_path):
    raw = mne.io.read_raw(shared / "recordings/clinical/sparcnet_lrda4_raw.fif").crop(0, 10)
    page.set_input_files("#files", saved(raw, tmp_path / "clip_raw.fif"))
    drawn(page)

    page.get_by_label("Bad channels").fill("C3")
    page.get_by_label("Model").select_option("zuna1.1-trained")
    press(page, "Repair")

    expect(page.locator("#summary")).to_contain_text("Rebuilt C3 with zuna1.1-trained")
    assert job_on_show(page, http)["summary"]["fill"] == "scaled"
    downloaded(page, "Download").save_as(path := tmp_path / "repaired_raw.fif")
    both = raw.load_data(), mne.io.read_raw(path, preload=True)
    true, rebuilt = (x.filter(1, 45).get_data("C3") for x in both)
    assert (rebuilt - true).var() < 0.3 * true.var()


def test_a_file_without_rate_or_positions_is_put_right_on_the_page(page, server, tmp_path):
    page.refusals = [422]
    raw = simulate(10, 128, 6)
    names = [f"EXG {number}" for number in range(6)]
    table, places = tmp_path / "headset.csv", tmp_path / "places.csv"
    np.savetxt(table, 1e6 * raw.get_data().T, "%.2f", ",", header=",".join(names), comments="")
    lines = [[name, *ch["loc"][:3]] for name, ch in zip(names, raw.info["chs"], strict=True)]
    with places.open("w", newline="") as file:
        csv.writer(file).writerows([["name", "x", "y", "z"], *lines])
    page.set_input_files("#files", table)

    expect(page.locator("#notice")).to_contain_text("does not tell its sampling rate")
    page.get_by_label("Sfreq").fill("128")
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text("no positions for EXG 0")
    with page.expect_file_chooser() as choosing:
        press(page, "Use a positions file…")
    choosing.value.set_files(places)
    expect(page.locator("#facts")).to_have_text("6 EEG channels · 128 Hz · 10 s")

    page.get_by_label("Bad channels").fill("EXG 9")
    press(page, "Repair")
    expect(page.locator("#refusal")).to_contain_text("Did you mean")
    page.get_by_label("Bad channels").fill("EXG 4")
    press(page, "Repair")
    expect(page.locator("#summary")).to_contain_text("Rebuilt EXG 4 with kriging.")
    assert page.sent.count(("POST", f"{server.url}/uploads")) == 1


def test_a_dropped_folder_is_grouped_into_recordings_whose_names_stay_text(page, tmp_path):
    raw, markup = simulate(10, 128), "<img src=x>"
    (tmp_path := tmp_path / "study").mkdir()
    raw.export(tmp_path / "trio.vhdr")
    raw.rename_channels({"Cz": markup, "C3": '="<script>'})
    raw.info["bads"] = [markup, '="<script>']
    raw.set_annotations(mne.Annotations([1], [1], ["<script>alert(1)</script>"]))
    name = "=<img src=x onerror='alert(1)'>"
    raw.save(tmp_path / f"{name}_raw.fif")

    drop(page, tmp_path)
    expect(page.get_by_text("Not started")).to_have_count(2)
    press(page, "Repair all")

    expect(page.locator("#summary")).to_contain_text(f'Rebuilt ="<script>, {markup} with')
    expect(page.locator("#name")).to_have_text(f"study/{name}_raw.fif")
    expect(page.locator("#items li").nth(1)).to_contain_text("trio.vhdrGood")
    drawn(page)
    assert page.locator("body script, img[src=x]").count() == 0
    table = downloaded(page, "Table of all jobs (CSV)").path().read_text("utf-8-sig")
    rows = {row["recording"]: row for row in csv.DictReader(table.splitlines())}
    assert rows[f"study/{name}_raw.fif"]["rebuilt_channels"] == f"'=\"<script>, {markup}"
    assert rows["study/trio.vhdr"]["status"] == "succeeded"


@pytest.fixture
def guarded(http):
    """The real guard, with a token, before the shared server: a second is slow to start."""

    async def forward(scope, receive, send):
        request = Request(scope, receive)
        reply = http.request(
            request.method,
            f"{request.url.path}?{request.url.query}",
            content=await request.body(),
            headers={"content-type": request.headers.get("content-type", "text/plain")},
        )
        await Response(reply.content, reply.status_code, reply.headers)(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(AccessControl(forward, "sesame"), lifespan="off", log_config=None)
        front = uvicorn.Server(config)
        (thread := threading.Thread(target=front.run, args=[[listener]])).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        front.should_exit = True
        thread.join()


def test_the_token_is_asked_for_and_never_put_in_an_address(page, guarded, tmp_path):
    page.refusals, page.origin = [401], guarded
    page.clock.install()
    page.goto(guarded)

    expect(page.locator("#token")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("#locked")).to_be_visible()
    page.clock.run_for(30_000)  # as the list would be refreshed
    expect(page.locator("#token")).to_be_hidden()
    assert "Authorization" not in page.locator("body").inner_text()
    press(page, "Enter the token")
    page.locator("#token").fill("wrong")
    press(page, "Continue")
    expect(page.locator("#token-fault")).to_be_visible()
    page.locator("#token").fill(" sesame ")
    press(page, "Continue")
    page.set_input_files("#files", saved(simulate(5, 128, 4), tmp_path / "é a_raw.fif"))
    drawn(page)
    press(page, "Repair")

    result = downloaded(page, "Download")
    assert result.suggested_filename == f"é a_repaired_{page.url.partition('#')[2][:6]}_raw.fif"
    assert result.path().stat().st_size > 4 * 4 * 5 * 128
    assert not [url for _, url in page.sent if "sesame" in url]
    expect(page.locator("#locked")).to_be_hidden()
    page.close()
