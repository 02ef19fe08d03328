"""A headset's CSV and a positions file, as spreadsheets save them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nasion import InputError
from nasion.recording.simulation import simulate
from recording.recording_kit import changed, locations, opened, repair, unplaced

RAW = simulate(3, n_channels=8)
MICROVOLTS = (RAW.get_data() * 1e6).round(3)
SAMPLES = [["time", *RAW.ch_names], *np.column_stack([RAW.times, MICROVOLTS.T]).tolist()]
POSITIONS = [
    ["name", "x", "y", "z"],
    *([name, *xyz.tolist()] for name, xyz in locations(RAW).items()),
]

styles = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from([",", ";", "\t", ", "]),
        "comma": st.booleans(),
        "quoted": st.booleans(),
        "title": st.sampled_from([None, "Session 3", "Subject 4, eyes closed; 2024"]),
        "empty_rows": st.booleans(),
        "empty_column": st.booleans(),
        "newline": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig"]),
    }
)


def write(path, rows, delimiter=",", newline="\n", encoding="utf-8", **style):
    def cell(value):
        text = str(value)
        if style.get("comma") and isinstance(value, float):
            text = text.replace(".", ",")
        return f'"{text}"' if style.get("quoted") or delimiter[0] in text else text

    empty = [""] * len(rows[0])
    if style.get("empty_rows"):
        rows = [[], rows[0], empty, *rows[1:4], [], *rows[4:], empty, empty]
    if style.get("title"):
        rows = [[style["title"], *empty[1:]], *rows]
    lines = (delimiter.join(map(cell, row + [""] * style.get("empty_column", 0))) for row in rows)
    path.write_bytes(newline.join(lines).encode(encoding))
    return path


@settings(max_examples=30)
@given(styles)
def test_a_csv_from_a_spreadsheet_gives_the_clean_files_samples(tmp_path_factory, style):
    recording = opened(write(tmp_path_factory.mktemp("csv") / "a.csv", SAMPLES, **style))
    assert (recording.inst.ch_names, recording.sfreq) == (RAW.ch_names, 256)
    assert_array_equal(recording.read(0, recording.n_times), MICROVOLTS * 1e-6)


@settings(max_examples=30)
@given(styles)
def test_positions_from_a_spreadsheet_are_the_clean_files(tmp_path_factory, style):
    path = write(tmp_path_factory.mktemp("csv") / "cap.csv", POSITIONS, **style)
    assert_array_equal(opened(unplaced(RAW), montage=path).positions, opened(RAW).positions)


def edited(rows, row, column, value):
    rows = [list(cells) for cells in rows]
    rows[row][column] = value
    return rows


@pytest.mark.parametrize("table", ["samples", "positions"])
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text.replace(".", ",").encode(), "decimal commas"),
        (lambda text: text.encode("utf-16"), "not UTF-8"),
        (lambda text: ("Größe\n" + text).encode("cp1252"), "not UTF-8"),
        (lambda text: text[: text.rindex(",")].encode(), r"Line \d+ "),
        (lambda text: (text + " mm").encode(), "where a number belongs"),
        (lambda text: (text[: text.rindex(",")] + ',"1,234"').encode(), "points and commas"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_cause(tmp_path, table, spoil, words):
    path = write(tmp_path / "a.csv", SAMPLES if table == "samples" else POSITIONS)
    path.write_bytes(spoil(path.read_text()))
    with pytest.raises(InputError, match=words):
        opened(path) if table == "samples" else opened(RAW, montage=path)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (SAMPLES[1:], "no row of channel names"),
        (SAMPLES[:1], "no rows of numbers"),
        (edited(SAMPLES, 1, 2, "12.Jan"), "Line 2 .* '12.Jan'"),
        ([row[1:] for row in SAMPLES], "Set sfreq"),
        ([SAMPLES[0], *([k, *row[1:]] for k, row in enumerate(SAMPLES[1:]))], "Set sfreq"),
        ([SAMPLES[0], *([row[0], *np.divide(row[1:], 10)] for row in SAMPLES[1:])], "Set unit"),
    ],
)
def test_a_csv_that_leaves_a_doubt_is_refused(tmp_path, rows, words):
    with pytest.raises(InputError, match=words):
        opened(write(tmp_path / "a.csv", rows))


@pytest.mark.parametrize(
    ("head", "scale", "options"),
    [
        ("{}", 1e-6, {}),
        ("{}", 1e-3, {}),
        ("{} (µV)", 1, {}),
        ("{} [mV]", 1e-3, {"sfreq": 256}),
        ("EEG.{}", 1, {"unit": "uV", "sfreq": 256}),
    ],
)
def test_unit_and_rate_are_given_or_unambiguous(tmp_path, head, scale, options):
    table = np.column_stack([1.7e12 + RAW.times * 1000, MICROVOLTS.T * scale]).tolist()
    rows = [["ms", *map(head.format, RAW.ch_names)], *table]

    recording = opened(write(tmp_path / "a.csv", rows), **options)

    assert (len(recording.inst.ch_names), recording.sfreq) == (8, 256)
    assert_allclose(recording.read(0, 768), MICROVOLTS * 1e-6)


def test_a_first_column_that_is_an_electrode_is_kept(tmp_path):
    path = write(tmp_path / "a.csv", [row[1:] for row in SAMPLES])
    assert opened(path, sfreq=256).names == RAW.ch_names


def test_empty_cells_are_rebuilt(tmp_path):
    path = write(tmp_path / "a.csv", edited(edited(SAMPLES, 100, 8, ""), 1, 2, "#N/A"))
    assert changed(opened(path).inst, repair(path).raw) == {"Fp2": (0, 1), "T7": (99, 100)}


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (edited(POSITIONS, 2, 0, "Fp1"), "places 'Fp1' twice"),
        (edited(POSITIONS, 2, 1, 29.0), "Fp2 would lie far off the head"),
        (POSITIONS[:1], "holds no positions"),
        (POSITIONS[:3], "no position for F7"),
    ],
)
def test_a_faulty_positions_file_is_refused(tmp_path, rows, words):
    with pytest.raises(InputError, match=words):
        opened(RAW, montage=write(tmp_path / "cap.csv", rows))


@pytest.mark.parametrize("name", ["cap.CSV", "cap.txt", "cap.sfp"])
def test_a_digitisers_millimetres_and_landmarks_are_brought_to_the_head_frame(tmp_path, name):
    head = RAW.get_montage().get_positions()
    landmarks = {"FidNz": head["nasion"], "FidT9": head["lpa"], "FidT10": head["rpa"]}
    points = (head["ch_pos"] | landmarks).items()
    rows = [[key, 1e3 * y + 5, -1e3 * x, 1e3 * z - 20] for key, (x, y, z) in points]
    if name == "cap.CSV":
        rows = [["#", "Z (mm)", "Label", "X (mm)", "Y (mm)"]] + [
            [k, z, key, x, y] for k, (key, x, y, z) in enumerate(rows)
        ]

    path = write(tmp_path / name, rows, delimiter=";" if name == "cap.CSV" else " ")
    recording = opened(unplaced(RAW), montage=path)

    assert_allclose(recording.positions, opened(RAW).positions, atol=1e-6)
    assert "millimetres" in recording.warnings[0]
