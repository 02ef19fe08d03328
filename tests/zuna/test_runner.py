import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nasion import ModelError, zuna
from nasion.zuna.checkpoint import locate
from nasion.zuna.runner import Runner, gpu_budget, resolve_precision


@pytest.fixture
def runner(tiny):
    return Runner(locate(tiny), "float32")


def watch_batches(runner, monkeypatch, fail=lambda tokens: None):
    """The lengths of each batch that reaches the network."""
    batches, real = [], runner.model.sample

    def sample(tokens, tok_idx, lengths, **options):
        batches.append(lengths)
        fail(len(tokens))
        return real(tokens, tok_idx, lengths, **options)

    monkeypatch.setattr(runner.model, "sample", sample)
    return batches


@pytest.mark.parametrize(
    ("precision", "rounding"), [("float32", 1e-5), ("bfloat16", 5e-3), ("int8", 1e-2)]
)
@given(lengths=st.lists(st.integers(1, 30), min_size=2, max_size=4), budget=st.integers(1, 120))
@pytest.mark.slow
def test_a_window_does_not_depend_on_its_batch_mates(
    tiny, make_windows, precision, rounding, lengths, budget
):
    runner = Runner(locate(tiny), precision)
    runner.token_budget = budget
    windows = make_windows(lengths)
    windows[0] = windows[0]._replace(tokens=10 * windows[0].tokens, noise=10 * windows[0].noise)

    together = runner.run(windows, steps=2)

    assert [len(result) for result in together] == lengths
    assert_allclose(together[-1], runner.run(windows[-1:], steps=2)[0], atol=rounding)


@pytest.mark.filterwarnings("error")
def test_results_are_the_networks_with_the_noise_scaled(tiny, runner, make_windows):
    [window] = make_windows([40])
    for array in window:
        array.flags.writeable = False  # as Arrow's buffers are
    network, inputs = zuna.load(tiny), (window.tokens, window.tok_idx, [40])

    [sample] = runner.run([window], steps=3, sampler="adams")
    [latent] = runner.run([window._replace(noise=None)])

    expected = network.sample(*inputs, noise=0.1 * window.noise, steps=3, sampler="adams")
    assert_allclose(sample, expected.numpy(), atol=1e-5)
    assert_allclose(latent, network.encode(*inputs).numpy(), atol=1e-4)
    assert runner.run([]) == []
    with pytest.raises(ValueError, match="all windows"):
        runner.run([window, window._replace(noise=None)])


@pytest.mark.slow
def test_weights_can_come_as_bytes_with_no_file(tiny, runner, make_windows):
    checkpoint, windows = locate(tiny), make_windows([16])
    elsewhere = dataclasses.replace(checkpoint, weights=Path("nowhere"))

    remote = Runner(elsewhere, "float32", np.frombuffer(checkpoint.weights.read_bytes(), np.uint8))

    assert_array_equal(remote.run(windows, steps=2)[0], runner.run(windows, steps=2)[0])
    with pytest.raises(ModelError, match="Cannot read nowhere"):
        Runner(elsewhere)


def test_auto_is_resolved_and_warming_changes_no_result(tiny, make_windows):
    runner, windows = Runner(locate(tiny)), make_windows([16])
    [before] = runner.run(windows, steps=2)

    runner.warm()

    assert runner.precision == resolve_precision("auto") != "auto"
    assert_allclose(runner.run(windows, steps=2)[0], before, atol=5e-3)


def test_batches_fill_the_budget_and_a_larger_window_goes_alone(runner, make_windows, monkeypatch):
    batches = watch_batches(runner, monkeypatch)
    runner.token_budget = 30

    runner.run(make_windows([10, 20, 5, 50, 8, 8]), steps=1)

    assert batches == [[10, 20], [5], [50], [8, 8]]


def exhaust_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory.")


def exhaust_cpu():
    torch.empty(2**60)


@pytest.mark.parametrize("exhaust", [exhaust_gpu, exhaust_cpu])
def test_out_of_memory_halves_the_budget_and_loses_nothing(
    runner, make_windows, monkeypatch, exhaust
):
    windows = make_windows([10] * 8)
    expected = runner.run(windows, steps=1)
    batches = watch_batches(runner, monkeypatch, lambda tokens: tokens > 25 and exhaust())

    results = runner.run(windows, steps=1)

    assert [sum(batch) for batch in batches] == [80, 40, 20, 20, 20, 20]
    assert_allclose(results, expected, atol=1e-5)
    with pytest.raises(ModelError, match="window of 26 tokens does not fit"):
        runner.run(make_windows([26]), steps=1)


def test_an_interrupt_stops_between_steps_and_the_runner_goes_on(runner, make_windows):
    calls, windows = [], make_windows([8, 8])
    expected = runner.run(windows, steps=2)

    def interrupt():
        calls.append(None)
        if len(calls) == 3:
            raise RuntimeError("canceled")

    with pytest.raises(RuntimeError, match="canceled"):
        runner.run(windows, steps=10**9, interrupt=interrupt)

    assert len(calls) == 3
    assert_array_equal(runner.run(windows, steps=2), expected)


def test_a_gpus_budget_follows_its_free_memory(tiny):
    config = dataclasses.replace(locate(tiny).config, dim=1024)

    none, small, double, huge = (gpu_budget(config, gib * 2**30) for gib in (0, 2, 4, 80))

    assert none == 1 and 2560 < small == double // 2 and huge == 65536


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_a_warm_cuda_runner_agrees_with_the_cpu(tiny, make_windows, precision, caplog):
    torch.compiler.reset()
    runner, windows = Runner(locate(tiny), precision), make_windows([480, 8, 1280])
    runner.warm()

    for window, result in zip(windows, runner.run(windows, steps=4), strict=True):
        inputs = window.tokens, window.tok_idx, [len(result)]
        expected = zuna.load(tiny).sample(*inputs, noise=0.1 * window.noise, steps=4).numpy()
        limit = 1e-4 if precision == "float32" else 0.03
        assert np.linalg.norm(result - expected) < limit * np.linalg.norm(expected)
    assert runner.device == "cuda" and "uncompiled" not in caplog.text
