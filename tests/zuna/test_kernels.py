"""Every product and attention runs here, whichever this machine would choose."""

import logging
import math
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from nasion import InputError, ModelError, zuna
from nasion.zuna import kernels, model
from nasion.zuna.checkpoint import locate
from nasion.zuna.kernels import Kernels, choose_kernels, settle_precision
from nasion.zuna.network import EncoderDecoder, TokenLayout

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
FLOAT32, BFLOAT16 = torch.float32, torch.bfloat16
needs_onednn = pytest.mark.skipif(
    not torch.cpu.get_capabilities().get("avx2"), reason="needs oneDNN on x86"
)
needs_bfloat16 = pytest.mark.skipif(not kernels.has_bfloat16(CPU), reason="needs AVX-512 BF16")


def on_x86(*values):
    return pytest.param(*values, marks=needs_onednn)


def error(result, expected):
    return float((result - expected).norm() / expected.norm())


def sample(network, windows, steps=3, cfg=1.0):
    tokens, tok_idx, noise = (np.concatenate(part) for part in zip(*windows, strict=True))
    lengths = [len(window.tokens) for window in windows]
    return network.sample(tokens, tok_idx, lengths, noise=0.1 * noise, steps=steps, cfg=cfg)


@pytest.fixture
def load_with(tiny, monkeypatch):
    def load(*chosen):
        with monkeypatch.context() as patch:
            patch.setattr(model, "choose_kernels", lambda *_, race: Kernels(*chosen))
            return zuna.load(tiny)

    return load


PATHS = [
    on_x86(kernels.Float32OneDnn, kernels.attend_by_head, FLOAT32, 1e-5),
    (kernels.Bfloat16, kernels.attend_fused, BFLOAT16, 0.01),
    (kernels.Bfloat16, kernels.attend_by_head, BFLOAT16, 0.01),
    pytest.param(
        kernels.Bfloat16OneDnn, kernels.attend_by_head, BFLOAT16, 0.01, marks=needs_bfloat16
    ),
    (kernels.Int8, kernels.attend_by_head, BFLOAT16, 0.04),
    on_x86(kernels.Int8WithoutVnni, kernels.attend_fused, FLOAT32, 0.06),
]


@pytest.mark.parametrize(("linear", "attend", "dtype", "tolerance"), PATHS)
@pytest.mark.slow
def test_every_path_agrees_with_plain_float32(
    tiny, load_with, make_windows, linear, attend, dtype, tolerance
):
    windows = make_windows([24, 1, 40])

    result = sample(load_with(linear, attend, dtype), windows, cfg=1.5)

    assert error(result, sample(zuna.load(tiny), windows, cfg=1.5)) < tolerance


@pytest.mark.parametrize("attend", [kernels.attend_fused, on_x86(kernels.attend_by_head)])
@pytest.mark.slow
def test_attention_stays_within_each_window(attend):
    bounds = [0, 3, kernels.QUERY_BLOCK + 40, kernels.QUERY_BLOCK + 41]
    q, k, v = torch.randn(3, bounds[-1], 2, 16, generator=torch.Generator().manual_seed(0))
    inside = torch.block_diag(*(torch.ones(b - a, b - a) for a, b in pairwise(bounds)))
    weights = (torch.einsum("qhd,khd->hqk", q, k) / 4 + inside.log()).softmax(-1)

    result = attend(q, k, v, torch.tensor(bounds), 549)

    assert_close(result, torch.einsum("hqk,khd->qhd", weights, v))


def test_bfloat16_attention_is_right_in_every_row_of_several_blocks():
    length = math.isqrt(kernels.BFLOAT16_SCORES) + 40
    bounds = torch.tensor([0, 3, 3 + length])
    inputs = torch.randn(3, 3 + length, 2, 16, generator=torch.Generator().manual_seed(0))

    result = kernels.attend_by_head(*inputs.bfloat16(), bounds, length)

    assert_close(
        result.float(), kernels.attend_fused(*inputs, bounds, length), atol=0.01, rtol=0.03
    )


@pytest.mark.parametrize("kind", [kernels.Int8, on_x86(kernels.Int8WithoutVnni)])
@given(seed=st.integers(0, 99), rows=st.integers(1, 40), loud=st.sampled_from([0, 1e-6, 1, 1e6]))
def test_an_int8_row_does_not_depend_on_its_batch_mates(kind, seed, rows, loud):
    generator = torch.Generator().manual_seed(seed)
    weight, x = torch.randn(24, 64, generator=generator), torch.randn(3, 64, generator=generator)
    mates = loud * torch.randn(rows, 64, generator=generator)
    linear = kind(weight)

    together = linear(torch.cat([x, mates]))

    assert_close(together[:3], linear(x))
    assert error(together[:3], x @ weight.T) < 0.02
    assert together.isfinite().all()


@pytest.mark.parametrize("kind", [kernels.Int8, on_x86(kernels.Int8WithoutVnni)])
def test_int8_does_not_saturate_at_the_ends_of_its_range(kind):
    weight = torch.tensor([1.0, -1.0, 0.0]).repeat(8)[:, None].expand(-1, 256)
    x = torch.ones(4, 256).index_fill(1, torch.tensor([0]), -1)

    assert_close(kind(weight)(x), x @ weight.T, rtol=1e-4, atol=1e-4)


@needs_onednn
@pytest.mark.parametrize(
    ("flags", "auto", "int8", "dtype"),
    [
        ("avx2", "float32", kernels.Int8WithoutVnni, FLOAT32),
        ("avx2 avx512_f", "float32", kernels.Int8WithoutVnni, FLOAT32),
        ("avx2 avx512_f avx512_vnni", "float32", kernels.Int8, FLOAT32),
        ("avx2 avx512_f avx512_vnni avx512_bf16", "bfloat16", kernels.Int8, BFLOAT16),
        ("neon", "float32", kernels.Int8, FLOAT32),
    ],
)
def test_each_kind_of_cpu_gets_what_it_has_instructions_for(monkeypatch, flags, auto, int8, dtype):
    monkeypatch.setattr(kernels, "_cpu_has", flags.split().__contains__)

    assert settle_precision("auto", CPU) == auto
    assert choose_kernels("int8", CPU, race=False) == (int8, kernels.attend_fused, dtype)


@needs_onednn
@pytest.mark.parametrize(
    ("winner", "linear", "attend"),
    [
        (0, kernels.Float32, kernels.attend_fused),
        (1, kernels.Float32OneDnn, kernels.attend_by_head),
    ],
)
def test_a_full_size_network_gets_the_winners_of_the_race(monkeypatch, winner, linear, attend):
    def rigged(trials):
        assert_close(*(trial() for trial in trials.values()))  # both do the same work
        return list(trials)[winner]

    monkeypatch.setattr(kernels, "fastest", rigged)
    for race in ("_fastest_float32", "_fastest_attention"):
        monkeypatch.setattr(kernels, race, getattr(kernels, race).__wrapped__)

    assert choose_kernels("float32", CPU, race=True) == (linear, attend, FLOAT32)


@pytest.mark.parametrize(("cost", "winner"), [(0.5, "other"), (0.98, "usual"), (2, "usual")])
def test_only_a_clear_lead_wins_a_race(monkeypatch, cost, winner):
    spent = []
    monkeypatch.setattr(kernels.time, "perf_counter", lambda: sum(spent))

    trials = {"usual": lambda: spent.append(1), "other": lambda: spent.append(cost)}

    assert kernels.fastest(trials) == winner


@pytest.mark.parametrize(
    ("capability", "built", "suits_the_card", "expected"),
    [
        ((7, 5), True, False, (kernels.Float32, kernels.attend_fused, FLOAT32)),
        ((9, 0), True, True, (kernels.Bfloat16, kernels.attend_flash, BFLOAT16)),
        ((8, 6), False, False, (kernels.Bfloat16, kernels.attend_fused, BFLOAT16)),  # as on Windows
        ((13, 0), True, False, (kernels.Bfloat16, kernels.attend_fused, BFLOAT16)),
    ],
)
def test_a_gpu_gets_flash_attention_only_where_torch_has_it(
    monkeypatch, capability, built, suits_the_card, expected
):
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *shape, device, **more: empty(*shape, **more))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.backends.cuda, "is_flash_attention_available", lambda: built)
    monkeypatch.setattr(torch.backends.cuda, "can_use_flash_attention", lambda _: suits_the_card)

    assert choose_kernels(settle_precision("auto", CUDA), CUDA, race=True) == expected


@pytest.mark.slow
def test_flash_attention_is_given_what_its_cuda_kernel_requires(tiny, load_with, make_windows):
    def kernel(q, k, v, q_bounds, k_bounds, longest_q, longest_k, dropout, causal, *_, **options):
        assert q.dtype == k.dtype == v.dtype == BFLOAT16
        assert q.stride(-1) == k.stride(-1) == v.stride(-1) == 1
        assert q_bounds.dtype == torch.int32 and q_bounds.equal(k_bounds)
        assert q_bounds[-1] == len(q) and longest_q == longest_k == q_bounds.diff().max()
        assert not (dropout or causal or options.get("scale"))
        calls.append(longest_q)
        return kernels.attend_fused(q, k, v, q_bounds, longest_q), *[torch.empty(0)] * 4

    calls, windows = [], make_windows([24, 40, 8])
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", kernel, "CPU")
        result = sample(load_with(kernels.Bfloat16, kernels.attend_flash, BFLOAT16), windows)

    assert set(calls) == {80, 40}
    assert error(result, sample(zuna.load(tiny), windows)) < 0.01


@pytest.mark.parametrize("linear", [kernels.Bfloat16, kernels.Int8])
@pytest.mark.slow
def test_no_tensor_is_left_behind_on_the_cpu(tiny, linear):
    config = locate(tiny).config
    with torch.device("meta"):  # like CUDA, it refuses to mix with tensors on the CPU
        network = EncoderDecoder(config, "zuna1.1").requires_grad_(False)
        tokens, tok_idx = torch.empty(9, 32), torch.empty(9, 4, dtype=torch.long)
    network.pack(Kernels(linear, kernels.attend_flash, BFLOAT16))

    context = network.decoder.context(network.encoder(tokens, tok_idx, [4, 5]))
    layout = TokenLayout.of(tok_idx, [4, 5], config)
    velocity = network.decoder(tokens, 0.5, context, layout)

    assert velocity.is_meta and layout.bounds.is_meta
    assert (velocity.shape, velocity.dtype) == ((9, 32), FLOAT32)


@pytest.fixture
def compile_with(monkeypatch):
    """Put a backend in place of Inductor, which needs a minute."""
    real = torch.compile

    def use(backend):
        monkeypatch.setattr(torch, "compile", lambda f, options, **k: real(f, backend=backend, **k))

    torch.compiler.reset()
    yield use
    torch.compiler.reset()


@pytest.mark.skipif(not os.environ.get("NASION_TEST_COMPILE"), reason="slow: NASION_TEST_COMPILE=1")
@pytest.mark.parametrize(("linear", "attend", "dtype", "tolerance"), PATHS)
def test_every_path_survives_the_real_compiler(
    tiny, load_with, make_windows, caplog, linear, attend, dtype, tolerance
):
    torch.compiler.reset()
    network, windows = load_with(linear, attend, dtype), make_windows([24, 1, 40])
    network.compile()

    with ThreadPoolExecutor(1) as thread:  # as in an actor
        result = thread.submit(sample, network, windows).result()

    assert error(result, sample(zuna.load(tiny), windows)) < tolerance
    assert "uncompiled" not in caplog.text


@needs_onednn
@pytest.mark.slow
def test_layers_compile_once_for_all_layers_and_lengths(load_with, make_windows, compile_with):
    chosen = kernels.Int8WithoutVnni, kernels.attend_by_head, BFLOAT16
    graphs = []
    compile_with(lambda graph, _: graphs.append(graph) or graph.forward)
    plain, compiled = load_with(*chosen), load_with(*chosen)
    compiled.compile()

    for lengths in ([40], [24, 40, 8], [7], [48, 16]):
        windows = make_windows(lengths)
        assert_close(sample(compiled, windows), sample(plain, windows))

    assert len(graphs) == 2  # the encoder's layer and the decoder's


@pytest.mark.slow
def test_a_long_job_compiles_and_goes_on_where_it_cannot(tiny, make_windows, compile_with, caplog):
    def no_compiler(*_):
        raise OSError("no C++ compiler")

    compile_with(no_compiler)
    network, windows = zuna.load(tiny), make_windows([40])
    network._encoder_compiler.flops_to_go = 5 * network.config.encoder_flops(40)
    caplog.set_level(logging.WARNING, "nasion")
    expected = network.encode(*windows[0][:2], [40])
    assert not caplog.text

    for _ in range(6):
        assert_close(network.encode(*windows[0][:2], [40]), expected)

    assert caplog.text.count("runs uncompiled") == 1


def test_torchs_own_switch_runs_the_layers_uncompiled(tiny, make_windows, monkeypatch, caplog):
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    monkeypatch.setattr("torch._dynamo.config.disable", True)  # torch reads it once, at import
    network, windows = zuna.load(tiny), make_windows([8])

    network.compile()

    assert sample(network, windows).equal(sample(zuna.load(tiny), windows)) and not caplog.text


def test_an_unknown_precision_or_device_is_refused(tiny):
    with pytest.raises(InputError, match=r"'float16'.*bfloat16, int8"):
        zuna.load(tiny, precision="float16")
    for device in ("gpu", "cuda:99"):
        with pytest.raises(ModelError, match=f"device '{device}'.*try 'cpu'"):
            zuna.load(tiny, device=device)
