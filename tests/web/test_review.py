"""Looking through a study: the list, the verdict's places, the map, and the names of times."""

import json
import sqlite3
from contextlib import closing
from itertools import pairwise

import mne
import numpy as np
import pytest
from playwright.sync_api import expect

from nasion.recording import simulate
from nasion.wording import Clock
from web.browsing import (
    SHARE,
    downloaded,
    drawn,
    field,
    marked,
    opened,
    press,
    repaired,
    saved,
    searched,
    tiny,
    until_shaded,
)

MANY = 10_000


@pytest.fixture
def archive(server, http, tmp_path):
    """10,000 jobs, newer than any other. Numbers 3 and 7003 need a check, and 120 is unusable."""
    content = saved(tiny(), tmp_path / "a_raw.fif").read_bytes()
    made = http.post("/jobs", files={"file": ("a_raw.fif", content)}, headers={"Prefer": "wait=99"})
    job = made.json()
    others = http.get("/ui/jobs").json()["counts"]
    ids, rows = [f"eeee{number:028x}" for number in range(MANY)], []
    for number, id in enumerate(ids):
        verdict = {3: "check", 7003: "check", 120: "unusable"}.get(number, "good")
        document = json.dumps(job | {"id": id, "summary": job["summary"] | {"verdict": verdict}})
        place = 1e13 - number
        rows.append((id, job["upload"], document, json.dumps({"order": place}), verdict, place))
    with closing(sqlite3.connect(server.data_dir / "jobs.sqlite")) as database:
        with database:
            database.executemany(
                "INSERT INTO jobs (id, upload, document, listing, verdict, place, status, "
                "size_class) VALUES (?, ?, ?, ?, ?, ?, 'succeeded', 1)",
                rows,
            )
        yield ids, others
        with database:
            database.execute("DELETE FROM jobs WHERE id LIKE 'eeee0000%'")


def test_ten_thousand_jobs_are_counted_filtered_sorted_and_stepped_through(archive, page, http):
    ids, others = archive
    links = page.locator("#items a")

    for outcome, ours in [("good", MANY - 3), ("check", 2), ("unusable", 1), ("failed", 0)]:
        count = page.locator(f"#outcomes [value={outcome}] b")
        expect(count).to_have_text(f"{ours + others.get(outcome, 0):,}")
    expect(links).to_have_count(50)
    press(page, "Next page")
    expect(links.first).to_have_attribute("href", f"#{ids[50]}")

    for key, number in [("j", 3), ("j", 120), ("j", 7003), ("k", 120)]:
        page.keyboard.press(key)
        expect(page.locator("#items [aria-current=true]")).to_have_attribute(
            "href", f"#{ids[number]}"
        )
    expect(page.locator("#page")).to_contain_text("101–150 of 10,")

    page.locator("#outcomes [value=check]").click()
    expect(links).to_have_count(min(50, 2 + others.get("check", 0)))
    expect(links.nth(1)).to_have_attribute("href", f"#{ids[7003]}")
    expect(page.locator("#verdict strong")).to_have_text("Unusable")  # it stays on show
    page.locator("#outcomes [value=check]").click()
    page.get_by_label("Order").select_option("worst")
    expect(links.nth(others.get("failed", 0))).to_have_attribute("href", f"#{ids[120]}")
    assert len(http.get("/ui/jobs").content) < 100_000
    page.close()


def test_a_reason_and_the_map_lead_to_their_places(page, http, tmp_path):
    raw = simulate(60, 128)
    raw._data[:, 40 * 128 : 45 * 128] *= 8
    raw._data[raw.ch_names.index("O1"), 24 * 128 : 25 * 128] += 1e-3
    opened(page, saved(raw, tmp_path / "a_raw.fif"))
    field(page, "bad_channels").fill("Fp1, F3, Fz, T8, Pz")
    repaired(page, http)
    drawn(page)
    expect(page.locator("#states")).to_have_text("mended broken loud")
    assert not page.evaluate(SHARE, "loud-pale")

    page.locator("#verdict").get_by_text("Far louder").click()
    until_shaded(page, "loud-pale")
    page.locator("#verdict").get_by_text("O1").click()
    until_shaded(page, "suspect-shade")
    expect(page.locator("#spoken")).to_contain_text("O1 · suspect")
    assert not page.evaluate(SHARE, "loud-pale")

    size = page.locator("#overview").bounding_box()
    x, y = 16 + 42 / 60 * (size["width"] - 32), 6 + 9.5 / 19 * (size["height"] - 24)
    page.locator("#overview").click(position={"x": x, "y": y})
    until_shaded(page, "loud-pale")
    expect(page.locator("#spoken")).to_contain_text("Cz")

    # The next job opens at its verdict, and at the verdict's first place.
    first = page.url
    opened(page, saved(tiny(), tmp_path / "b_raw.fif"))
    field(page, "bad_channels").fill("Fp1, F3, Fz, T8, Pz")
    repaired(page, http)
    assert page.locator("#summary").evaluate("node => (node.scrollTop = 999, node.scrollTop)")
    page.goto(first)
    until_shaded(page, "loud-pale")
    expect(page.locator("#verdict")).to_be_in_viewport()
    assert page.locator("#summary").evaluate("node => node.scrollTop") == 0


def test_a_short_repair_fills_the_view_and_its_row_is_marked(page, http, tmp_path):
    opened(page, saved(simulate(200, 128, 8), tmp_path / "a_raw.fif"))
    short = [f"{start}-{start}.03:F4" for start in range(150, 158)]
    field(page, "bad_spans").fill(", ".join(["10-130:F3", *short]))
    repaired(page, http)
    drawn(page)

    press(page, "Next repair")
    expect(page.locator("#shown-time")).to_have_text("2 min 30 s")
    for start in range(150, 158):
        press(page, "Next repair")
        row = page.locator("#summary [aria-current=true]")
        expect(row).to_contain_text(f"{start}–{start}.031 s")
        expect(row).to_be_in_viewport()
    expect(page.locator("#shown-time")).to_have_text("0.625 s")
    expect(page.locator("#spoken")).to_contain_text("F4")


def test_epochs_are_named_alike_in_the_list_the_traces_and_the_report(page, http, tmp_path):
    raw = simulate(30, 100)
    data = raw.get_data().reshape(19, 30, 100).transpose(1, 0, 2)
    events = np.c_[200 * np.arange(30), np.zeros(30, int), np.full(30, 255)]
    mne.EpochsArray(data, raw.info, events, tmin=-0.5).save(path := tmp_path / "a-epo.fif")
    page.evaluate("""() => {
      const pen = CanvasRenderingContext2D.prototype, { fillText } = pen;
      window.written = new Set();
      pen.fillText = function (...given) { written.add(given[0]); fillText.apply(this, given); };
    }""")
    opened(page, path)
    field(page, "bad_spans").fill("27.38-27.72:Pz")
    repaired(page, http)
    drawn(page)

    press(page, "Next repair")

    said = "epoch 27, −0.12 to 0.22 s"
    expect(page.locator("#summary [aria-current=true]")).to_contain_text(said)
    assert said in downloaded(page, "Report").path().read_text()
    for _ in range(3):
        press(page, "Zoom in")
    drawn(page)
    assert {"epoch 27 · event 255", "−0.1 s"} <= set(page.evaluate("[...written]"))
    spans = [(0, 1), (50, 100), (100, 200), (300, 600), (90, 110), (1_100_002, 1_100_005)]
    in_browser = """async ([spans, clock]) => {
      const { timeOf } = await import("/static/screens/spans.js");
      return spans.map((span) => timeOf(span, clock));
    }"""
    for clock in (Clock(100, 100, -0.5), Clock(100), Clock(250, 100, -0.2), Clock(256)):
        expected = [clock.span(*span) for span in spans]
        assert page.evaluate(in_browser, [spans, clock._asdict()]) == expected


def test_a_bipolar_channel_is_a_line_and_an_electrode_marks_all_of_its_own(page, http, tmp_path):
    raw = tiny()
    chains = ["Fp1 F7 T7 P7 O1", "Fp2 F8 T8 P8 O2", "Fp1 F3 C3 P3 O1", "Fp2 F4 C4 P4 O2"]
    pairs = [(a, b) for x in map(str.split, chains) for a, b in pairwise(x)]
    data = [raw.get_data(a)[0] - raw.get_data(b)[0] for a, b in pairs]
    info = mne.create_info([f"{a}-{b}" for a, b in pairs], 128, "eeg")
    opened(page, saved(mne.io.RawArray(data, info), tmp_path / "a_raw.fif"))
    searched(page)

    lines = page.locator("#head polyline.dot")
    expect(lines).to_have_count(16)
    upper, lower = (lines.nth(row).bounding_box() for row in (9, 10))  # F3-C3 and C3-P3
    assert upper["y"] + upper["height"] == pytest.approx(lower["y"], abs=4)
    field(page, "bad_channels").fill("C3")
    expect(marked(page)).to_have_text(["F3-C3", "C3-P3"])
    line = lines.nth(5).bounding_box()
    page.mouse.click(line["x"] + line["width"] / 2, line["y"] + line["height"] / 2)
    expect(field(page, "bad_channels")).to_have_value("C3, F8-T8")

    assert repaired(page, http)["summary"]["message"].startswith("Rebuilt F8-T8, F3-C3, C3-P3")
