"""A headset's CSV and a positions file, as spreadsheets save them."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nasion import InputError
from nasion.recording.marks_table import read_marks
from nasion.recording.simulation import simulate
from recording.recording_kit import annotations, changed, locations, opened, repair, unplaced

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
        "title": st.sampled_from([None, "Größe 58\nSession 3", "Subject 4, eyes closed; 2024"]),
        "empty_rows": st.booleans(),
        "empty_column": st.booleans(),
        "newline": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    }
)


def write(path, rows, delimiter=",", newline="\n", encoding="utf-8", **style):
    def cell(value):
        text = str(value)
        if style.get("comma") and isinstance(value, float):
            text = text.replace(".", ",")
        return f'"{text}"' if style.get("quoted") or {delimiter[0], "\n"} & set(text) else text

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
@pytest.mark.slow
def test_a_csv_from_a_spreadsheet_gives_the_clean_files_samples(tmp_path_factory, style):
    recording = opened(write(tmp_path_factory.mktemp("csv") / "a.csv", SAMPLES, **style))
    assert (recording.inst.ch_names, recording.sfreq) == (RAW.ch_names, 256)
    assert_array_equal(recording.read(0, recording.n_times), MICROVOLTS * 1e-6)


@settings(max_examples=30)
@given(styles)
@pytest.mark.slow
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
        (lambda text: text.replace("\n", '\n"', 2).encode(), "Line 2 .* quotation mark"),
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
        (edited(SAMPLES, 1, 0, "about 0"), "Line 2 .* 'about 0'"),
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


def noted(rows, notes):
    return [[*row, notes.get(number, "")] for number, row in enumerate(rows)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16-le", "utf-16-be"])
@pytest.mark.slow
def test_a_table_keeps_its_text_and_its_encoding_and_may_break_a_line_in_a_cell(tmp_path, encoding):
    headings = ["note", *(f"{name} (µV)" for name in RAW.ch_names), "time"]
    notes = {0: "début", 5: "yeux\n\n# fermés, “ok”", 700: "fin – 5 µV"}
    rows = [[notes.get(k, ""), *row[1:], row[0]] for k, row in enumerate(SAMPLES[1:])]
    path = write(tmp_path / "a.csv", [headings, *rows])
    text = "\ufeff" * encoding.startswith("utf-16") + path.read_text("utf-8")
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))

    result = repair(path, bad_channels="Fp2")
    saved = result.save(tmp_path / "b.csv")

    read = opened(path)
    assert_array_equal(read.read(0, 768), MICROVOLTS * 1e-6)
    assert {start: text for start, _, text, _ in annotations(read.inst)} == notes
    before, after = (
        np.array(list(csv.reader(io.StringIO(one.read_bytes().decode(encoding), newline=""))))
        for one in (path, saved)
    )
    assert_array_equal(np.delete(after, 2, axis=1), np.delete(before, 2, axis=1))
    assert_allclose(after[1:, 2].astype(float), 1e6 * result.raw.get_data("Fp2")[0], atol=1e-3)
    assert saved.read_bytes()[:40] == path.read_bytes()[:40]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["cap.csv", "cap.sfp"])
def test_positions_are_read_in_any_encoding(tmp_path, encoding, name):
    rows = edited(POSITIONS, 1, 0, "Réf")
    if name == "cap.csv":
        write(tmp_path / name, noted(rows, {0: "remark", 2: "mesuré\ntwice"}), encoding=encoding)
    else:
        write(tmp_path / name, rows[1:], " ", encoding=encoding)
    recording = opened(unplaced(RAW, ["Réf", *RAW.ch_names[1:]]), montage=tmp_path / name)
    assert_allclose(recording.positions, opened(RAW).positions)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_marks_are_read_in_any_encoding_with_a_reason_of_several_lines(tmp_path, encoding):
    rows = [["recording", "channel", "repair", "reason"], ["Zoé.edf", "C3", "yes", "a\nb\nc\nd\ne"]]
    path = write(
        tmp_path / "marks.tsv", [*rows, ["b.edf", "Cz", "no", ""]], "\t", encoding=encoding
    )
    read = [(mark.where[:6], mark.recording, mark.channel) for mark in read_marks(path)]
    assert read == [("Line 2", "Zoé.edf", "C3"), ("Line 7", "b.edf", "Cz")]


@pytest.mark.parametrize("montage", [None, "mgh60"])
def test_an_amplifiers_numbered_inputs_are_no_cap(tmp_path, montage):
    rows = [["time", *(f"EEG {number}" for number in range(1, 9))], *SAMPLES[1:]]
    with pytest.raises(InputError, match="Set montage to a positions file"):
        opened(write(tmp_path / "a.csv", rows), montage=montage)


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: text.replace("-", "−"),
        lambda text: text.replace(",0.0", ",\uff10\uff0e\uff10"),  # full-width characters
        lambda text: f"```csv\n{text}\n```\n",
        lambda text: text.replace("\n", "\n-,-,-,-\n", 1),
        lambda text: text.replace("Fp1", "Fp1\0\0"),
    ],
)
def test_a_table_that_was_retyped_or_pasted_gives_the_clean_ones_values(tmp_path, retype):
    samples, cap = write(tmp_path / "a.csv", SAMPLES), write(tmp_path / "cap.csv", POSITIONS)
    for path in (samples, cap):
        path.write_text(retype(path.read_text()), "utf-8")
    recording = opened(samples, montage=cap)
    assert_array_equal(recording.read(0, 768), MICROVOLTS * 1e-6)
    assert_array_equal(recording.positions, opened(RAW).positions)


def test_a_row_of_units_is_no_data_and_counts(tmp_path):
    nanovolts = ([row[0], *np.multiply(row[1:], 1000)] for row in SAMPLES[1:])
    samples = write(tmp_path / "a.csv", [SAMPLES[0], ["s", *["[nV]"] * 8], *nanovolts])
    cap = write(tmp_path / "cap.csv", [POSITIONS[0], ["", "m", "m", "m"], *POSITIONS[1:]])
    recording = opened(samples, montage=cap)
    assert_allclose(recording.read(0, 768), MICROVOLTS * 1e-6)
    assert_array_equal(recording.positions, opened(RAW).positions)
