import base64
import re

import lxml.etree
import lxml.html
import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nasion
from nasion.jobs import make_request, reconstruct, run_here
from nasion.recording import Recording
from nasion.recording.simulation import simulate
from nasion.report.evidence import gather

HOSTILE = ["<script>x</b>", '="a"&\'b', "$\\frac{$", "{{ 7 * 7 }}"]


@pytest.fixture
def raw():
    return simulate(12, 128)


@pytest.fixture
def report(tmp_path):
    """Repair, and return the result with its report as a tree."""

    def make(source, **options):
        result = nasion.reconstruct(source, **options)
        return result, lxml.html.parse(result.report(tmp_path / "report.html")).getroot()

    return make


def text(node):
    return " ".join(node.text_content().split())


def table(page, id):
    return [[text(cell) for cell in row] for row in page.xpath(f"//table[@id='{id}']/tbody/tr")]


def methods(page):
    return text(page.get_element_by_id("methods"))


def authors(page):
    return [text(source).split()[0] for source in page.get_element_by_id("sources")]


@pytest.mark.slow
def test_the_report_says_what_the_summary_does_and_needs_no_other_file(raw, report):
    raw.set_channel_types({"O2": "eog"})
    raw._data[raw.ch_names.index("P3")] = 0
    spans = [(2, 3.5, "F3"), (6, 6.1, "F4"), (9, 10)]

    result, page = report(raw, bad_channels="Cz", bad_spans=spans, add_channels="Oz", seed=41)

    rows = {row[0]: row for row in table(page, "rebuilt")}
    assert {name: row[1] for name, row in rows.items()} == {
        "Cz": "Whole channel",
        "F3": "2–3.5 s",
        "F4": "6–6.102 s",
        "Oz": "Added electrode",
    }
    for cells in result.summary["rebuilt"]:
        assert float(rows[cells["channel"]][3]) == pytest.approx(cells["expected_nmse"], rel=0.05)
    left = {row[0]: row[1] for row in table(page, "left")}
    assert left["18 channels"] == "Marked, but left as recorded: 9–10 s"
    assert left["P3"] == "Suspect, left as recorded"
    assert left["O2"] == "Neither rebuilt nor used"
    for name, _, nmse, _ in table(page, "check"):
        assert float(nmse) == pytest.approx(result.summary["check"]["scores"][name]["nmse"], 0.05)
    options = text(page.get_element_by_id("options"))
    assert re.search(r"bad_channels ?Cz", options) and "seed" not in options  # it had no say
    assert "1 of 18 EEG channels (Cz)" in methods(page)
    assert "1 unrecorded electrode (Oz)" in methods(page)
    assert authors(page) == ["Gramfort", "Rasmussen"]
    assert len(page.xpath("//img")) == 3 + len(rows)  # the head, the map and all traces
    assert all(link.startswith("data:") for _, _, link, _ in page.iterlinks())


@pytest.mark.slow
def test_names_stay_text(raw, report, tmp_path):
    raw.rename_channels(dict(zip(["Cz", "C3", "C4", "Pz"], HOSTILE, strict=True)))
    raw.info["bads"] = HOSTILE[:3]
    raw.save(path := tmp_path / '=<img src=x onerror="x">é_raw.fif')

    _, page = report(path, exclude=HOSTILE[3:], model="spline")

    assert page.find(".//h1").text.strip() == path.name
    assert sorted(row[0] for row in table(page, "rebuilt")) == sorted(HOSTILE[:3])
    assert table(page, "left")[-1][0] == HOSTILE[3]
    assert not page.xpath("//script | //*[@onerror]")
    for source in page.xpath("//img/@src"):
        svg = lxml.etree.fromstring(base64.b64decode(source.partition(",")[2]))
        assert not svg.xpath("//*[local-name() = 'script']")
    assert authors(page) == ["Gramfort", "Perrin"]


def test_a_report_on_nothing_marked_claims_no_repair(raw, report):
    _, page = report(raw)

    assert "No samples were changed." in methods(page)
    assert authors(page) == ["Gramfort"]
    assert not table(page, "rebuilt")


def test_epochs_have_a_report_and_an_unchecked_repair_says_so(raw, report):
    epochs = mne.make_fixed_length_epochs(raw, 1, preload=True)
    epochs._data[:, raw.ch_names.index("Cz")] = np.nan

    _, page = report(epochs, bad_channels="Cz", check=False)

    assert "in 12 epochs" in text(page)
    assert table(page, "rebuilt") == [["Cz", "Whole channel", "Not estimated"]]
    assert "accuracy was not measured" in text(page)


@pytest.mark.slow
def test_denoising_names_the_weights_that_ran(report, checkpoints):
    options = {"model": checkpoints["zuna1.1"], "steps": 2, "seed": 7, "check": False}

    result, page = report(simulate(5, 128, 4), mode="denoise", **options)

    assert "all 4 EEG channels" in methods(page)
    assert "2 steps of the Euler sampler, seed 7" in methods(page)
    assert result.summary["weights_sha256"] in text(page)
    assert "No other sample" not in methods(page)
    assert str(checkpoints["zuna1.1"]) not in methods(page)


def test_the_figures_show_the_repair_as_it_was_made(raw):
    raw._data[raw.ch_names.index("Cz")] *= 50
    result = nasion.reconstruct(raw, bad_channels="Cz,C3", check=False)
    recorded, repaired = (1e6 * inst.get_data("Cz")[0] for inst in (raw, result.raw))
    raw._data[:] = result.raw._data[:] = 0

    [case] = [case for case in result._evidence.cases if case.cells.channel == "Cz"]

    assert_allclose(np.hstack(case.stretches)[:2], [recorded, repaired], rtol=1e-6)
    assert set(case.neighbours) == {"Fz", "Pz", "C4"}


@pytest.mark.slow
def test_the_spectra_of_findings_leave_out_what_is_lost():
    raw = simulate(40, 128).apply_function(lambda x: 0 * x, "Pz")
    raw._data[:, 16 * 128 : 26 * 128] = 0

    findings = nasion.detect(raw)

    assert [one["kind"] for one in findings.summary["stretches"]] == ["lost"]
    [case] = [case for case in findings._evidence.cases if case.cells.channel == "Pz"]
    for stretches in (case.stretches, findings._evidence.overview.stretches):
        assert np.hstack(stretches).any(axis=0).all()


@pytest.mark.slow
def test_a_longer_recording_costs_the_report_no_more_reading(monkeypatch):
    def samples_read(seconds):
        options = {"bad_channels": "Fz", "model": "spline", "check": False}
        job = make_request("reconstruct", simulate(seconds, 32, 6), "auto", options)
        summary, lengths, read = run_here(reconstruct, job).summary, [], Recording.read
        with monkeypatch.context() as patch:
            patch.setattr(Recording, "read", lambda r, a, b: lengths.append(b - a) or read(r, a, b))
            gather(job, summary)
        return sum(lengths)

    assert 0 < samples_read(1200) <= samples_read(120)


@pytest.mark.parametrize("name", ["sub_raw.fif", "missing/report.html"])
def test_a_report_cannot_replace_a_recording_or_go_nowhere(raw, tmp_path, name):
    result = nasion.reconstruct(raw)

    with pytest.raises(nasion.InputError, match=r"name an \.html file in a folder that exists"):
        result.report(tmp_path / name)
    assert not list(tmp_path.iterdir())
