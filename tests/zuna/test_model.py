import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from benchmarks.random_weights import settings
from nasion import InputError, zuna
from nasion.zuna.checkpoint import Config
from nasion.zuna.model import SAMPLERS


@pytest.fixture(scope="module")
def network(tiny):
    return zuna.load(tiny)


@given(seed=st.integers(0, 99), shift=st.integers(0, 200))
@pytest.mark.slow
def test_a_token_is_known_by_its_relative_place_not_its_row(network, make_windows, seed, shift):
    [(tokens, tok_idx, noise)] = make_windows([20], seed)
    order = np.random.default_rng(seed).permutation(20)

    moved = network.sample(tokens[order], tok_idx[order] + shift, [20], noise=noise[order], steps=2)

    assert_close(moved, network.sample(tokens, tok_idx, [20], noise=noise, steps=2)[order])


@pytest.mark.parametrize(
    "convert",
    [
        torch.from_numpy,
        np.ndarray.tolist,
        np.asfortranarray,
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(np.float64 if x.dtype.kind == "f" else np.uint8),
    ],
)
def test_any_form_of_array_gives_the_same_and_is_left_as_it_was(network, make_windows, convert):
    [window], [original] = make_windows([12]), make_windows([12])
    tokens, tok_idx, noise = map(convert, window)

    result = network.sample(tokens, tok_idx, convert(np.array([4, 8])), noise=noise, steps=2)

    assert_close(result, network.sample(*original[:2], [4, 8], noise=original.noise, steps=2))
    assert_close(window, original, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lengths": [5, 5]}, r"tokens must have shape \(10, 32\)"),
        ({"lengths": [12, 0]}, "lengths must"),
        ({"lengths": []}, "lengths must"),
        ({"lengths": 12}, "lengths must"),
        ({"lengths": [32769]}, "32769 tokens is over the model's limit of 32768"),
        ({"tokens": np.full((12, 32), np.nan)}, "NaN or infinity in tokens"),
        ({"tokens": "eeg.fif"}, "tokens must be an array of numbers"),
        ({"noise": None}, "noise must be an array of numbers"),
        ({"noise": np.zeros((12, 16))}, "noise must have shape"),
        ({"tok_idx": np.zeros((12, 4))}, "tok_idx must be integers"),
        ({"tok_idx": np.full((12, 4), 256)}, "takes 0 to 255"),
        ({"tok_idx": np.full((12, 4), -1)}, "takes 0 to 255"),
        ({"steps": 0}, "steps must"),
        ({"steps": 2.5}, "steps must"),
        ({"cfg": np.nan}, "cfg must"),
        ({"sampler": "heun"}, "use euler or adams"),
    ],
)
def test_bad_input_is_refused_with_its_cause(network, make_windows, change, message):
    arguments = make_windows([12])[0]._asdict() | {"lengths": [12]} | change

    with pytest.raises(InputError, match=message):
        network.sample(**arguments)


@pytest.mark.parametrize(("name", "order"), [("euler", 1), ("adams", 2)])
def test_a_sampler_converges_at_its_order_with_one_pass_a_step(name, order):
    def velocity(z, t):
        times.append(t)
        return z * (1 + t)

    times, exact = [], np.exp(-1.5)

    coarse, fine = (SAMPLERS[name](velocity, torch.ones(1).double(), n) - exact for n in (40, 80))

    assert float(coarse / fine) == pytest.approx(2**order, rel=0.05)
    assert times[:40] == [step / 40 for step in range(40, 0, -1)] and len(times) == 120


def test_a_window_of_64_channels_costs_77_tflop():
    config = Config.parse(settings("zuna1.1", "full"))

    assert round((config.encoder_flops(2560) + 50 * config.decoder_flops(2560)) / 1e12) == 77
