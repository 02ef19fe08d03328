"""The benchmarks run, and time what users run."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks import chart, gpu, network, sampler, upstream
from nasion import zuna
from nasion.zuna.runner import random_window
from nasion.zuna.selftest import distance


def test_the_cpu_benchmark_times_the_real_sampler(tiny, monkeypatch):
    monkeypatch.setattr(network, "ceiling", lambda *_: 1e11)
    tokens, tok_idx, noise = random_window(2)

    config, results = network.measure(tiny, [2], steps=3, compiled=False, peer=False)

    expected = zuna.load(tiny).sample(tokens, tok_idx, [80], noise=0.1 * noise, steps=3)
    assert_allclose(results[2]["float32"].sample, expected.numpy(), atol=1e-6)
    assert "| 2 | int8 |" in network.table(config, results)
    assert network.Run([7, 1, 2, 9]).seconds == 107


def test_the_gpu_benchmark_runs_on_any_device(tiny, monkeypatch):
    monkeypatch.setattr(gpu, "ceiling", lambda *_: 1e12)
    monkeypatch.setattr(gpu.Runner, "warm", lambda _: None)

    figures = gpu.measure(tiny, [random_window(1, seed) for seed in range(2)], 2, "bfloat16", 2)

    assert 0 < figures["error against float32"] < 0.03
    assert figures["share of the data sheet's peak"] == pytest.approx(figures["TFLOP/s"] / 2)


def test_the_chart_shows_the_ratio_to_upstream(tmp_path):
    chart.draw({32: {upstream.NAME: 900, "float32": 300}}, "a CPU", tmp_path / "chart.svg")

    assert "300 s, 3.0× as fast" in (tmp_path / "chart.svg").read_text("utf-8")


@pytest.mark.parametrize("unknown", [0.04, 0.3, 1])
def test_adams_lands_nearer_than_euler_at_equal_cost(unknown):
    flow = sampler.gaussian(unknown)
    reference = flow("euler", 200)

    errors = np.array(
        [
            [distance(flow(name, n), reference) for n in sampler.PASSES]
            for name in ("adams", "euler")
        ]
    )

    assert (errors[0] < errors[1]).all()
