"""A time is named in one way everywhere, and two reports never share a heading."""

import lxml.html
import mne
import pytest

import nasion
from nasion.recording import simulate
from nasion.wording import Clock, times
from nasion_service.cli.console import describe

EPOCHS = Clock(100, 101, -0.5)


@pytest.mark.parametrize(
    ("clock", "span", "said"),
    [
        (Clock(1000), (11_000_020, 11_000_050), "11000.02–11000.05 s"),
        (Clock(256), (0, 1), "0–0.004 s"),
        (EPOCHS, (27 * 101 + 38, 27 * 101 + 72), "epoch 27, −0.12 to 0.22 s"),
        (EPOCHS, (50, 101), "epoch 0, 0 to 0.51 s"),
        (EPOCHS, (101, 202), "epoch 1"),
        (EPOCHS, (303, 606), "epochs 3–5"),
        (EPOCHS, (90, 111), "epoch 0, 0.4 to epoch 1, −0.4 s"),
    ],
)
def test_a_span_is_named_to_the_millisecond_and_from_its_event(clock, span, said):
    assert clock.span(*span) == said


def test_only_the_first_few_are_named():
    spans = [(k, k + 1) for k in range(0, 10, 2)]
    assert times(spans, 9, Clock(1)) == "0–1 s; 2–3 s; 4–5 s and 6 more"


@pytest.mark.slow
def test_the_report_and_the_command_count_from_the_event(tmp_path):
    data = simulate(30, 100)
    data._data[data.ch_names.index("C3"), 2738:2772] += 5e-3
    cut = data.get_data().reshape(19, 30, 100).transpose(1, 0, 2)
    epochs = mne.EpochsArray(cut, data.info, tmin=-0.5)

    result = nasion.reconstruct(epochs, bad_spans="27.38-27.72:Pz", check=False)

    page = lxml.html.parse(result.report(tmp_path / "report.html")).getroot()
    assert "epoch 27, −0.12 to 0.22 s" in page.get_element_by_id("rebuilt").text_content()
    assert any(line.startswith("Suspect: C3 at epoch 27") for line in describe(result.summary))


@pytest.mark.slow
def test_two_recordings_of_one_name_get_two_headings(tmp_path):
    for seed in (1, 2):
        (folder := tmp_path / "study" / f"p{seed}").mkdir(parents=True)
        simulate(5, 64, 4, seed=seed).save(folder / "rest_raw.fif")

    def heading(report):
        return lxml.html.parse(report).find(".//h1").text_content().split()

    alone = [
        heading(nasion.reconstruct(path).report(tmp_path / f"{path.parent.name}.html"))
        for path in sorted(tmp_path.glob("study/*/*.fif"))
    ]
    nasion.reconstruct_study(tmp_path / "study", tmp_path / "out", report=True)

    assert alone[0][0] == alone[1][0] == "rest_raw.fif" and alone[0] != alone[1]
    assert [heading(path) for path in sorted(tmp_path.glob("out/*/*_report.html"))] == [
        ["p1/rest_raw.fif", alone[0][1]],
        ["p2/rest_raw.fif", alone[1][1]],
    ]
