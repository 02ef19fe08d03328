"""The rate of this machine's fastest matrix product: what no network can beat by tuning alone."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from benchmarks.upstream_worker import now
from nasion.zuna import kernels
from nasion.zuna.kernels import choose_kernels, has_bfloat16


def seconds(work: Callable[[], object]) -> float:
    start = now()
    work()
    return now() - start


def ceiling(precision: str, device: torch.device) -> float:
    """Operations per second: the best of three tries of each of torch's kernels at two shapes."""
    if device.type == "cuda":
        shapes = [(8192, 8192, 8192), (32768, 2816, 1024)]
    elif precision == "bfloat16" and not has_bfloat16(device):
        shapes = [(256, 1024, 1024)]  # emulated, and too slow for more
    else:
        shapes = [(2048, 2048, 2048), (1280, 2816, 1024)]
    return max(
        2 * rows * inner * columns / seconds(product)
        for rows, inner, columns in shapes
        for product in _products(
            precision,
            torch.randn(rows, inner, device=device),
            torch.randn(columns, inner, device=device),
        )
        for _ in range(3)
    )


def _products(precision: str, x: torch.Tensor, weight: torch.Tensor) -> Iterator[Callable]:
    """Bare products, with no conversion of their input or output."""
    if precision == "int8":
        linear = choose_kernels(precision, x.device, race=False).linear(weight)
        if isinstance(linear, kernels.Int8WithoutVnni):
            yield partial(kernels.onednn_int8, x.abs().byte(), linear.weight, linear.scale)
        else:
            yield partial(torch._int_mm, x.char(), linear.weight.T)
        return
    x, weight = (matrix.to(getattr(torch, precision)) for matrix in (x, weight))
    yield partial(torch.mm, x, weight.T, out=x.new_empty(len(x), len(weight)))
    if precision == "float32" and x.is_cpu and torch.backends.mkldnn.is_available():
        yield partial(kernels.Float32OneDnn(weight), x)
    elif precision == "bfloat16":
        yield partial(choose_kernels(precision, x.device, race=False).linear(weight), x)
