import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file
from safetensors.torch import save_file

import nasion
from nasion.executors import RESULT, ThreadExecutor
from nasion.jobs import Request, Uploaded, inspect, run
from nasion.options import EmbedOptions
from nasion.recording.simulation import simulate
from nasion.store import FolderStore
from nasion.zuna.inference import matrices
from nasion.zuna.recipes import RECIPES


def batch(channels=(3, 5), dtype=torch.float32, count=torch.int32):
    generator = torch.Generator().manual_seed(0)
    tensors = {"n_samples": torch.tensor([len(channels)], dtype=count)}
    for number, size in enumerate(channels):
        for name, width in (("eeg", 1280), ("chan_pos", 3)):
            values = torch.randn(size, width, generator=generator) * 0.05
            tensors[f"{name}_{number}"] = values.to(dtype)
    return tensors


@pytest.fixture
def path(tmp_path):
    return tmp_path / "batch.safetensors"


@pytest.mark.parametrize(
    ("dtype", "count"), [(torch.float32, torch.int32), (torch.bfloat16, torch.float32)]
)
def test_a_batch_of_mixed_montages_runs_through_the_stages(checkpoints, path, dtype, count):
    tensors = batch((3, 5) * 7, dtype, count)
    tensors["eeg_13"][1] = 0
    save_file(tensors, path)
    options = EmbedOptions(model=checkpoints["zuna1"])
    source = Uploaded(FolderStore(path.parents[1]), path.parent.name, path.name)
    job = Request("embed", source, options, precision="float32")

    header = inspect(job)
    run(job, ThreadExecutor())
    windows = run(job, ThreadExecutor())
    last, summary = windows.read().read_all().to_pylist()[-1], windows.summary

    tok_idx = RECIPES["zuna1"].tok_idx(tensors["chan_pos_13"].float().numpy(), 40)
    tokens = tensors["eeg_13"].float().reshape(-1, 32)
    expected = nasion.zuna.load(checkpoints["zuna1"]).encode(tokens, tok_idx, [200])
    assert (header.info["n_epochs"], header.n_channels, header.warnings) == (14, 5, [])
    assert (len(job.workspace.stored(RESULT)), summary.windows, last["onset"]) == (2, 14, 65)
    assert np.flatnonzero(last["dropped"]).tolist() == list(range(40, 80))
    assert_allclose(last["latent"], expected, atol=1e-4)


def test_a_written_batch_embeds_as_its_recording_does(checkpoints, path):
    raw, model = simulate(12, 200, 5), checkpoints["zuna1"]
    nasion.write_windows(nasion.preprocess(raw, model="zuna1", bad_channels="F3"), path)

    [direct] = nasion.embed(raw, model=model, bad_channels="F3")
    [indirect] = nasion.embed(path, model=model)

    assert load_file(path)["n_samples"].tolist() == [2]
    assert not load_file(path)["eeg_1"][3].any()
    assert_array_equal(matrices(indirect, "latent"), matrices(direct, "latent"))


@pytest.mark.parametrize("latents", ["float32", "int8"])
@pytest.mark.slow
def test_embeddings_have_the_layout_of_zuna_rs(shared, checkpoints, path, latents):
    folder, options = shared / "zuna/zuna-rs", {"model": checkpoints["zuna1"]}
    recording = folder / "sample1_raw.fif"
    nasion.write_windows(nasion.embed(recording, latents=latents, **options), path)

    ours, theirs = load_file(path), load_file(folder / "embeddings.safetensors")

    assert ours.keys() == theirs.keys()
    for name, values in ours.items():
        assert (values.dtype, values.shape) == (theirs[name].dtype, theirs[name].shape)
        if not name.startswith("embeddings"):
            assert_array_equal(values, theirs[name])
    [exact] = nasion.embed(recording, **options)
    tolerance = 0.05 if latents == "int8" else 0
    assert_allclose(ours["embeddings_2"], matrices(exact, "latent")[2], atol=tolerance)


@pytest.mark.parametrize(
    ("options", "message"), [({"pool": "window"}, "use pool=token"), ({}, "use tail=drop")]
)
@pytest.mark.slow
def test_what_the_layout_cannot_hold_is_refused_and_nothing_lost(
    checkpoints, path, options, message
):
    path.write_text("earlier")
    latents = nasion.embed(simulate(7, 256, 4), model=checkpoints["zuna1.1"], **options)

    with pytest.raises(nasion.InputError, match=message):
        nasion.write_windows(latents, path, overwrite=True)

    assert [file.read_text() for file in path.parent.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("n_samples", None, "has no n_samples"),
        *[("n_samples", torch.tensor(n), "number of windows") for n in (0.0, 1.0, 1.5, np.nan)],
        ("n_samples", torch.tensor([np.inf]), "number of windows"),
        ("n_samples", torch.tensor([1e30]), "has no eeg_2"),
        ("n_samples", torch.tensor([2]), "is I64. Save it as I32 or F32"),
        ("n_samples", torch.ones(2), r"shape \[2\]"),
        ("eeg_1", torch.zeros(5, 1280).half(), "is F16"),
        ("eeg_1", torch.zeros(1280, 5), r"shape \[1280, 5\]"),
        ("eeg_1", torch.zeros(0, 1280), r"shape \[0, 1280\]"),
        ("eeg_1", torch.full((5, 1280), np.nan), "not finite"),
        ("chan_pos_1", None, "has no chan_pos_1"),
        ("chan_pos_1", torch.zeros(4, 3), r"shape \[4, 3\]"),
        ("chan_pos_1", torch.full((5, 3), 80.0), "in metres"),
    ],
)
def test_a_malformed_batch_is_refused(checkpoints, path, name, value, message):
    save_file({k: v for k, v in (batch() | {name: value}).items() if v is not None}, path)

    with pytest.raises(nasion.InputError, match=message):
        nasion.embed(path, model=checkpoints["zuna1"]).read_all()


@pytest.mark.parametrize("size", [0, 5, 100, -1])
def test_a_truncated_batch_is_refused(path, size):
    save_file(batch(), path)
    path.write_bytes(path.read_bytes()[:size])

    with pytest.raises(nasion.InputError, match="not a whole safetensors file"):
        nasion.embed(path)


def test_a_fault_in_a_late_window_is_still_an_input_error(checkpoints, path):
    save_file(batch([3] * 14) | {"eeg_13": torch.full((3, 1280), np.inf)}, path)
    latents = nasion.embed(path, model=checkpoints["zuna1"])

    with pytest.raises(nasion.InputError, match="eeg_13"):
        latents.read_all()


def test_jobs_and_options_that_cannot_apply_are_refused(path):
    save_file(batch(), path)

    for call in (nasion.preprocess, nasion.reconstruct):
        with pytest.raises(nasion.InputError, match="only embed takes"):
            call(path)
    for name, value in {"stride": 1, "bad_channels": "0", "channel_delays": "0:1"}.items():
        with pytest.raises(nasion.InputError, match=f"{name} cannot apply"):
            nasion.embed(path, **{name: value})


@pytest.mark.parametrize("gain", [1e-4, 1e3])
def test_a_batch_in_volts_or_microvolts_gets_a_warning(checkpoints, path, gain):
    tensors = batch()
    save_file(tensors | {"eeg_0": tensors["eeg_0"] * gain}, path)

    metadata = nasion.embed(path, model=checkpoints["zuna1"]).schema.metadata

    assert "z-scored and divided by 10" in json.loads(metadata[b"summary"])["warnings"][0]


def test_the_wrong_recipe_is_never_silent(checkpoints, path):
    save_file(batch(), path)
    metadata = nasion.embed(path, model=checkpoints["zuna1.1"]).schema.metadata
    assert "Use model=zuna1" in json.loads(metadata[b"summary"])["warnings"][0]

    nasion.write_windows(nasion.preprocess(simulate(5, 256, 4)), path, overwrite=True)
    with pytest.raises(nasion.ModelError, match=r"normalised for 'zuna1\.1'"):
        nasion.embed(path, model=checkpoints["zuna1"])
