import os
import pty
import socket
import subprocess
import sys

import mne
import pytest
from numpy.testing import assert_array_equal

import nasion
from nasion import limits
from nasion.recording.simulation import simulate
from nasion_service.cli import main


@pytest.fixture
def run(capsys):
    def call(*arguments):
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return call


@pytest.fixture(params=["here", "on a server"])
def where(request):
    return [] if request.param == "here" else ["--server", request.getfixturevalue("server").url]


@pytest.fixture
def study(tmp_path):
    (folder := tmp_path / "study").mkdir()
    for seed in (1, 2):
        simulate(6, n_channels=8, seed=seed).save(folder / f"sub-{seed}_raw.fif")
    return folder


def test_a_file_is_repaired_as_python_would(run, where, fif, tmp_path):
    marks = ["--bad-channels", "Cz", "--bad-channels=Pz", "--bad-spans", "1-2:O1"]

    code, said, _ = run("reconstruct", fif, "-o", output := tmp_path / "out.fif", *marks, *where)

    expected = nasion.reconstruct(fif, bad_channels="Cz,Pz", bad_spans="1-2:O1", check=False).raw
    assert code == 0
    assert "Rebuilt Cz, Pz and 1 span of O1 with kriging." in said and "expected error" in said
    assert mne.io.read_raw(output).get_data() == pytest.approx(expected.get_data(), abs=1e-10)
    assert mne.io.read_raw(output).orig_format == "single"


def test_a_batch_carries_on_past_a_failure_and_skips_what_is_done(run, where, study, tmp_path):
    (study / "broken_raw.fif").write_text("not EEG")
    command = ["reconstruct", study, "-o", tmp_path / "out", "--no-check", *where]

    first, again = (run(*command, "--bad-channels", "Fz") for _ in range(2))
    (study / "broken_raw.fif").unlink()
    changed = run(*command, "--bad-channels", "F3")

    assert (first[0], "2 done, 1 failed" in first[1]) == (1, True)
    assert (again[0], "1 failed, 2 skipped" in again[1]) == (1, True)
    assert (changed[0], "2 done" in changed[1]) == (0, True)
    assert len(list((tmp_path / "out").glob("*.fif"))) == 2


def test_windows_go_to_arrow_files_and_through_zuna_rs_files(run, where, study, checkpoints):
    model = "zuna1-random" if where else checkpoints["zuna1"]
    output, batch = study.parent / "out", study.parent / "batch.safetensors"

    run("preprocess", study / "sub-1_raw.fif", "-o", batch, "--model", "zuna1", *where)
    code, _, _ = run("embed", study, batch, "-o", output, "--model", model, *where)

    latents = {path.name: nasion.read_windows(path).read_all() for path in output.glob("*.arrow")}
    assert (code, len(latents)) == (0, 3)
    assert latents["batch_latents.arrow"]["s"] == latents["sub-1_raw_latents.arrow"]["s"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--bad-channels", "Czz"], "Did you mean 'Cz'?"),
        (["--bad-chanels", "Cz"], "Did you mean '--bad-channels'?"),
        (["--steps", "many"], "steps"),
        (["--server", "localhost:8000x"], "address"),
        (["--model", "zuna1.2"], "Did you mean 'zuna1.1'?"),
        (["--model", "no/such/folder"], "kriging"),
        (["--channel-delays", "Cz:1,Cz:2"], "twice"),
    ],
)
@pytest.mark.slow
def test_bad_input_gets_one_line_and_no_output(run, fif, tmp_path, flags, words):
    code, said, complaint = run("reconstruct", fif, "-o", tmp_path / "out.fif", *flags)

    assert (code, said, complaint.count("\n")) == (1, "", 1)
    assert words in complaint
    assert list(tmp_path.iterdir()) == [fif]


def test_the_input_is_never_overwritten(run, fif):
    before = mne.io.read_raw(fif).get_data()

    for output in (fif, fif.parent):
        code, _, complaint = run("reconstruct", fif, "-o", output, "--bad-channels", "Cz")
        assert (code, "overwrite" in complaint) == (1, True)

    assert_array_equal(mne.io.read_raw(fif).get_data(), before)


@pytest.mark.slow
def test_a_file_in_the_output_folder_is_replaced_only_if_it_came_from_this_input(run, study):
    first, namesake = study / "sub-1_raw.fif", study.parent / "sub-1_raw.fif"
    namesake.write_bytes((study / "sub-2_raw.fif").read_bytes())
    output, original = study.parent / "out", namesake.read_bytes()
    run("reconstruct", first, "-o", output, "--no-check")

    onto_a_recording = run("reconstruct", first, "-o", namesake.parent, "--no-check")
    onto_a_result = run("reconstruct", namesake, "-o", output, "--no-check")
    run("reconstruct", namesake, "-o", output / first.name, "--no-check", "--overwrite")
    changed_since = run("reconstruct", first, "-o", output, "--no-check")

    for code, _, complaint in (onto_a_recording, onto_a_result, changed_since):
        assert (code, "--overwrite" in complaint) == (1, True)
    assert namesake.read_bytes() == original
    assert run("reconstruct", first, "-o", output, "--no-check", "--overwrite")[0] == 0


def test_serve_takes_no_folder_that_holds_other_files(run, tmp_path):
    (tmp_path / "incoming").mkdir()
    (theirs := tmp_path / "incoming/sub-01.edf").write_text("data")

    code, _, complaint = run("serve", "--port=0", "--data-dir", tmp_path)

    assert (code, "holds other files" in complaint, theirs.exists()) == (1, True, True)


def test_a_server_that_is_down_is_named_at_once(run, study, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"

        code, _, complaint = run("reconstruct", study, "-o", tmp_path / "out", "--server", url)

    assert (code, url in complaint) == (1, True)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--host", "0.0.0.0"], "NASION_TOKEN"),
        (["--model", "just-a-folder"], "NAME=FOLDER"),
        (["--model", "mine=/no/such/folder"], "/no/such/folder"),
        (["--default-model", "krigging"], "Did you mean 'kriging'?"),
    ],
)
def test_serve_refuses_before_it_starts_ray(run, tmp_path, flags, words):
    code, said, complaint = run("serve", "--port=0", "--data-dir", tmp_path, *flags)

    assert (code, said, words in complaint) == (1, "", True)


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(fif, tmp_path, checkpoints):
    reader, terminal = pty.openpty()
    subprocess.run(["stty", "cols", "100", "rows", "30"], stdin=terminal, check=True)
    flags = ["--bad-channels=Cz", "--steps=1", "--no-check", f"--model={checkpoints['zuna1']}"]
    command = ["-m", "nasion_service", "reconstruct", fif, "-o", tmp_path / "out.fif", *flags]

    subprocess.run([sys.executable, *command], stderr=terminal, check=True)

    os.set_blocking(reader, False)
    assert b"segment" in os.read(reader, 65536)


@pytest.mark.slow
def test_help_and_import_load_neither_torch_nor_ray():
    script = (
        "import sys, nasion; from nasion_service.cli.commands import build_parser\n"
        "build_parser().format_help(); print({'torch', 'ray', 'mne'} & set(sys.modules))\n"
        "from nasion.recording import simulate\n"
        "nasion.reconstruct(simulate(3), bad_channels='Cz')\n"
        "print({'torch', 'ray', 'pyarrow.compute'} & set(sys.modules))"
    )

    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == 2 * [
        "set()"
    ]


@pytest.mark.parametrize(
    ("command", "output"),
    [("reconstruct", "a.fif"), ("preprocess", "a.arrow"), ("detect", "a.tsv"), ("calibrate", "a")],
)
@pytest.mark.slow
def test_a_flag_raises_the_limit_that_a_refusal_names(run, fif, monkeypatch, command, output):
    for variable, value in limits.as_variables(limits.Limits(max_channels=4)).items():
        monkeypatch.setenv(variable, value)  # which also puts each back afterwards
    arguments = command, fif, "-o", fif.with_name(output)

    refused, raised = run(*arguments), run(*arguments, "--max-channels=64")

    assert (refused[0], "--max-channels" in refused[2], raised[0]) == (1, True, 0)
