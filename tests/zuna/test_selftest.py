"""Each way in which a GPU fails, in torch's own words, gives its cause and never the CPU."""

import pytest
import torch

import nasion
from nasion import ModelError, zuna
from nasion.zuna import model, network, selftest
from nasion.zuna.checkpoint import locate
from nasion.zuna.runner import Runner
from nasion.zuna.selftest import prove, proven_device

# From c10/cuda/CUDAFunctions.cpp, c10/cuda/CUDAException.cpp and torch/cuda/__init__.py.
OLD_DRIVER = RuntimeError(
    "The NVIDIA driver on your system is too old (found version 12080). Please update your GPU "
    "driver by downloading and installing a new version from the URL: "
)
NO_KERNEL = torch.AcceleratorError(
    "CUDA error: no kernel image is available for execution on the device\n"
    "Search for `cudaErrorNoKernelImageForDevice' in "
)
FULL = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has a total")
AT_THE_START = [
    (OLD_DRIVER, r"too old .* CUDA 13.0: update the driver to 580 .*found version 12080\)\""),
    (RuntimeError("Found no NVIDIA driver on your system. Please check that you"), "install one"),
    (RuntimeError("No CUDA GPUs are available"), "does not see this GPU"),
    (AssertionError("Torch not compiled with CUDA enabled"), "install a CUDA build"),
    (RuntimeError("CUDA driver initialization failed, you might not have a CUDA gpu."), "start"),
    (RuntimeError("CUDA unknown error - this may be due to an incorrectly set up"), "not start"),
    (
        RuntimeError(
            "Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before "
            "calling NumCudaDevices() that might have already set an error? Error 803: system has "
            "unsupported display driver / cuda driver combination"
        ),
        "restart the machine.*Error 803",
    ),
    (
        torch.cuda.DeferredCudaCallError(
            "CUDA call failed lazily at initialization with error: device >= 0\n\nCUDA call was"
        ),
        "failed lazily",
    ),
]
AT_WORK = [
    (NO_KERNEL, "no code for the card's architecture.*cu126"),
    (FULL, "too little free memory"),
    (torch.AcceleratorError("CUDA error: out of memory"), "too little free memory"),
    (
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        "too little free memory",
    ),
    (
        torch.AcceleratorError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"),
        "Another process",
    ),
    (torch.AcceleratorError("CUDA error: uncorrectable ECC error encountered"), "faulty"),
    (torch.AcceleratorError("CUDA error: unspecified launch failure"), "self-test.*launch failure"),
]


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.fixture(autouse=True)
def nothing_proven():
    prove.cache_clear()
    yield
    prove.cache_clear()


@pytest.fixture
def cuda_starts_with(monkeypatch):
    """A machine on which NVML counts a GPU, and CUDA's start raises an error."""

    def arrange(error):
        real = torch.empty

        def empty(*shape, device=None, **more):
            return (raising(error) if device == "cuda" else real)(*shape, device=device, **more)

        monkeypatch.setattr(torch, "empty", empty)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    return arrange


@pytest.fixture
def gpu_computes(monkeypatch):
    """The CPU stands in for the GPU, and `fault` has its say on each result but the reference."""

    def arrange(fault):
        real, calls = selftest.probe, []

        def probe(network):
            calls.append(network)
            return fault(real(network)) if len(calls) > 1 else real(network)

        monkeypatch.setattr(selftest, "GPU", "cpu")
        monkeypatch.setattr(selftest, "probe", probe)
        return calls

    return arrange


@pytest.mark.parametrize(("error", "cause"), AT_THE_START)
@pytest.mark.slow
def test_a_gpu_that_does_not_start_is_refused_with_its_cause(tiny, cuda_starts_with, error, cause):
    cuda_starts_with(error)

    for use in (lambda: Runner(locate(tiny)), lambda: zuna.load(tiny, "cuda")):
        with pytest.raises(ModelError, match=cause) as refusal:
            use()
        assert "\n" not in str(refusal.value) and "memory" not in str(refusal.value)


@pytest.mark.parametrize(("error", "cause"), AT_WORK)
@pytest.mark.slow
def test_a_gpu_that_fails_at_work_is_refused_with_its_cause(gpu_computes, error, cause):
    gpu_computes(raising(error))

    with pytest.raises(ModelError, match=cause) as refusal:
        proven_device(gpu_declared=True)

    assert ("free memory" in str(refusal.value)) == ("free memory" in cause)


@pytest.mark.parametrize("fault", [lambda x: 1.1 * x, lambda x: x.roll(1), lambda x: x * torch.nan])
@pytest.mark.slow
def test_a_gpu_that_computes_wrongly_is_refused(gpu_computes, fault):
    gpu_computes(fault)

    with pytest.raises(ModelError, match="wrong results"):
        proven_device(gpu_declared=True)


def test_a_sound_gpu_is_tried_once_and_leaves_the_users_random_numbers_alone(gpu_computes):
    calls, state = gpu_computes(lambda x: x), torch.get_rng_state()
    proven_device(gpu_declared=True)
    count = len(calls)

    proven_device(gpu_declared=True)

    assert len(calls) == count > 1 and torch.get_rng_state().equal(state)


def test_a_repair_in_process_does_not_fall_back_to_the_cpu(tiny, raw, cuda_starts_with):
    cuda_starts_with(OLD_DRIVER)

    with pytest.raises(ModelError, match=r'driver is too old.*CUDA_VISIBLE_DEVICES=""'):
        nasion.reconstruct(raw, model=tiny, bad_channels="Cz", steps=1)


@pytest.mark.skipif(torch.cuda.device_count() > 0, reason="needs a machine with no GPU")
def test_with_no_gpu_the_cpu_runs_unless_a_gpu_was_declared():
    assert proven_device() == "cpu"
    with pytest.raises(ModelError, match="Cannot use the device 'cuda'"):
        proven_device(gpu_declared=True)


def test_failures_after_the_self_test_have_their_causes_too(tiny, make_windows, monkeypatch):
    runner = Runner(locate(tiny))
    monkeypatch.setattr(network.Decoder, "forward", raising(NO_KERNEL))
    monkeypatch.setattr(model, "_load", raising(FULL))

    with pytest.raises(ModelError, match="architecture"):
        runner.run(make_windows([8, 8]))
    with pytest.raises(ModelError, match="too little free memory"):
        Runner(locate(tiny))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_real_cuda_gpu_is_refused_while_it_is_full_and_passes_afterwards():
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-7)
    try:
        with pytest.raises(ModelError, match="too little free memory"):
            proven_device()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)

    assert proven_device() == "cuda"
