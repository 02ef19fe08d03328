"""The Python interface shows itself: to `help`, to an editor and in a notebook."""

import html
import inspect
import re
import shutil
from collections import Counter
from pathlib import Path
from typing import Literal, get_args, get_origin

import mne
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import nasion
import nasion_service
from nasion.options import OPTIONS, CalibrateOptions, WindowOptions
from nasion.recording import simulate

MODELS = {getattr(nasion, kind): model for kind, model in OPTIONS.items()}
MODELS[nasion.calibrate] = CalibrateOptions
MODELS[nasion.reconstruct_study] = OPTIONS["reconstruct"]
OF_A_STUDY = ("inputs", "output", "format", "overwrite", "report", "server")
OF_A_STUDY += ("participant_label", "shard", "jobs", "ray_address")
#: What concerns a repaired output, or goes without saying.
NOT_OF_DETECT = {"model", "detect", "marks", "add_channels", "channels", "max_rebuilt"}
each_function = pytest.mark.parametrize("function", MODELS, ids=lambda function: function.__name__)


def options_of(function):
    parameters = inspect.signature(function).parameters
    others = ("recording", "precision", *OF_A_STUDY)
    return {name: x for name, x in parameters.items() if name not in others}


@each_function
def test_the_keywords_are_the_options_with_their_defaults(function):
    model, keywords = MODELS[function], options_of(function)

    left_out = NOT_OF_DETECT if function is nasion.detect else set()
    assert set(keywords) == set(model.model_fields) - left_out
    assert model.parse({name: x.default for name, x in keywords.items()}) == model()
    for name, keyword in keywords.items():
        assert keyword.kind is keyword.KEYWORD_ONLY
        assert keyword.annotation is not keyword.empty
        declared = model.model_fields[name].annotation
        if declared in (bool, int, float):
            assert keyword.annotation == declared
        elif get_origin(declared) is Literal:  # a number may be given as one, or as text
            assert set(map(str, get_args(keyword.annotation))) == set(get_args(declared))


@each_function
def test_every_keyword_is_in_the_docstring(function):
    section = inspect.getdoc(function).split("----------\n")[1].split("\n\n")[0]
    headings = [line.split(" : ")[0] for line in section.splitlines() if not line.startswith(" ")]

    assert sorted(", ".join(headings).split(", ")) == sorted(inspect.signature(function).parameters)


@each_function
def test_a_misspelt_keyword_gets_a_suggestion(function, raw):
    with pytest.raises(nasion.InputError, match=r"Unknown option 'bad_chanels'.*bad_channels"):
        function(raw, bad_chanels="Cz")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"bads": ["Cz"]}, "Did you mean 'bad_channels'"),
        ({"stride": 1}, "one of preprocess's"),
        ({"calibration": "auto"}, "use reconstruct_study"),
        ({"bad_channels": [3]}, "give channels' names, .*, not 3"),
        ({"bad_spans": [(1, 2, ["Cz", "Pz"])]}, "with one channel each"),
        ({"bad_spans": mne.Annotations(1, 1, "BAD")}, "set_annotations"),
        ({"channels": np.int64(3)}, "give a list of names"),
        ({"montage": np.zeros((19, 3))}, r"DigMontage, not this ndarray\.$"),
        ({"mask": [[1, 0], [1]]}, "rows are all as long"),
        ({"channel_delays": 3}, "give samples by channel"),
        ({"marks": [{"channel": "Cz"}]}, "a DataFrame"),
    ],
)
def test_a_wrong_type_is_told_what_to_give(raw, options, said):
    with pytest.raises(nasion.InputError, match=said):
        nasion.reconstruct(raw, **options)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"bad_spans": (1, 2, "Cz")}, {"bad_spans": "1-2:Cz"}),
        ({"channels": np.str_("biosemi32")}, {"channels": "biosemi32"}),
        ({"channels": np.array(["Cz", "Oz"])}, {"channels": "Cz,Oz"}),
        ({"detect_kinds": None}, {}),
        ({"notch": False}, {"notch": "none"}),
    ],
)
def test_pythons_usual_spellings_mean_the_same(given, meant):
    assert dict(WindowOptions.parse(given)) == dict(WindowOptions.parse(meant))


def test_a_study_takes_only_paths_and_a_client(raw, tmp_path):
    with pytest.raises(nasion.InputError, match="For a Raw, use reconstruct"):
        nasion.reconstruct_study(raw, tmp_path)
    with pytest.raises(nasion.InputError, match="Client"):
        nasion.reconstruct_study(tmp_path, tmp_path / "out", server="somewhere")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::nasion.RepairWarning")
def test_marks_may_be_findings_or_a_table(tmp_path):
    raw, path = simulate(12, 128), tmp_path / "a_raw.fif"
    raw.apply_function(lambda x: 0 * x, ["Cz", "O1"]).save(path)
    findings = nasion.detect(path)
    only_o1 = pa.table(findings).filter(pc.field("channel") == "O1")
    others = only_o1.set_column(0, "recording", [["b_raw.fif"]])
    of_a_study = pa.concat_tables([pa.table(findings).slice(0, 1), others])

    def rebuilt(marks):
        summary = nasion.reconstruct(path, marks=marks, check=False).summary
        return [one["channel"] for one in summary["rebuilt"]]

    assert [rebuilt(x) for x in (findings, only_o1, of_a_study)] == [["Cz", "O1"], ["O1"], ["Cz"]]
    nasion.reconstruct_study(path, tmp_path / "b_raw.fif", marks=only_o1, report=None)
    repaired = mne.io.read_raw(tmp_path / "b_raw.fif")
    assert repaired.get_data("O1").any() and not repaired.get_data("Cz").any()


@pytest.mark.slow
def test_preprocess_and_calibrate_raise_their_warnings_too():
    raw = simulate(12, 128).apply_function(lambda x: 0 * x, "Cz")

    with pytest.warns(nasion.RepairWarning, match="Cz") as caught:
        nasion.calibrate(raw)
    with pytest.warns(nasion.RepairWarning, match="Cz: suspect but not marked"):
        nasion.preprocess(raw)
    with pytest.warns(nasion.RepairWarning, match="The recording is unusable") as more:
        nasion.preprocess(raw.apply_function(lambda x: 0 * x))

    assert {one.filename for one in [*caught, *more]} == {__file__}


def test_a_seed_that_plays_no_part_gets_a_note(raw):
    notes = nasion.reconstruct(raw, bad_channels="Cz", seed=3, check=False).summary["notes"]

    assert "Nothing was drawn, so seed played no part. For a draw, set fill=draw." in notes


@pytest.mark.slow
def test_a_result_shows_itself_in_a_line_and_in_a_notebook(raw, tmp_path):
    result = nasion.reconstruct(raw, bad_channels="Cz")

    assert repr(result) == "<Result | good | Rebuilt Cz with kriging. The rank for ICA is 18.>"
    [framed] = re.fullmatch(
        r'<iframe [^<>]*srcdoc="([^"]*)"[^<>]*></iframe>', result._repr_html_()
    ).groups()
    assert "Rebuilt Cz with kriging." in html.unescape(framed)
    assert html.unescape(framed).count("<svg") == result.report(
        tmp_path / "a.html"
    ).read_text().count("<svg")


@pytest.mark.slow
def test_no_output_holds_the_path_of_a_checkpoint(checkpoints, tmp_path):
    model = shutil.copytree(checkpoints["zuna1.1"], tmp_path / "Jane Dö" / "small")
    raw = simulate(6, 128, 6)
    (out := tmp_path / "out").mkdir()

    result = nasion.reconstruct(raw, model=model, bad_channels="Fz", steps=1)
    result.report(out / "a.html")
    result.save(out / "a_raw.fif")
    nasion.write_windows(nasion.embed(raw, model=model), out / "a.arrow")

    assert result.summary["model"] == str(model)
    assert not [path.name for path in out.iterdir() if b"Jane" in path.read_bytes()]
    assert "Rebuilt Fz with small." in (out / "a.html").read_text()


@pytest.mark.parametrize("bad_channels", [[], ["Cz"]])
@pytest.mark.parametrize("name", ["a_raw.fif", "a.edf", "a.vhdr", "a.set", "a.csv"])
@pytest.mark.slow
def test_mne_takes_a_lazy_result_for_a_raw(name, bad_channels, tmp_path):
    raw, path = simulate(10, 128), tmp_path / name
    if name == "a.csv":
        header = "# sfreq=128\n" + ",".join(raw.ch_names)
        np.savetxt(path, 1e6 * raw.get_data().T, delimiter=",", header=header, comments="")
    else:
        (raw.save if name.endswith(".fif") else raw.export)(path)

    result = nasion.reconstruct(path, bad_channels=bad_channels, check=False).raw

    expected = raw.compute_psd(picks="O1", fmin=1, fmax=30).get_data()
    got = result.compute_psd(picks="O1", fmin=1, fmax=30).get_data()
    np.testing.assert_allclose(got, expected, rtol=0.05)
    assert result.compute_tfr("morlet", [10], picks="O1").get_data().shape == (1, 1, raw.n_times)


@pytest.mark.parametrize("package", [nasion, nasion.zuna, nasion_service])
def test_the_reference_has_every_public_name(package):
    page = (Path(__file__).parents[1] / "docs/reference.md").read_text("utf-8")

    public = {f"{package.__name__}.{name}" for name in package.__all__} - {"nasion.zuna"}
    assert public <= set(re.findall(r"::: (\S+)", page))


def test_no_two_classes_share_a_name():
    folders = (Path(package.__file__).parent for package in (nasion, nasion_service))
    sources = (path.read_text("utf-8") for folder in folders for path in folder.rglob("*.py"))

    names = Counter(name for text in sources for name in re.findall(r"^class (\w+)", text, re.M))

    assert [name for name, count in names.items() if count > 1] == []
