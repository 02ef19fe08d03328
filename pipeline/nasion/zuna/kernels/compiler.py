"""Fuse a stack of layers' norms, rotation, gating and quantising, once that pays."""

import logging
import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from nasion.zuna.config import Config

logger = logging.getLogger(__name__)

# Compiling takes up to a minute, or seconds from torch's cache, and saves 5 to 25% on a CPU.
PAYS_FROM_FLOPS = 2e13


Function = Callable[..., Tensor]


def opaque(empty_result: Function) -> Callable[[Function], Function]:
    """Make a function an operator that compiled code calls as it is.

    torch.library.custom_op does the same, but adds 1.5 s of imports to runs that never compile.
    """

    def register(function: Function) -> Function:
        name = f"nasion::{function.__name__}"
        torch.library.define(name, torch.library.infer_schema(function, mutates_args=()))
        torch.library.impl(name, "default", function)
        torch.library.register_fake(name, empty_result)
        return getattr(torch.ops.nasion, function.__name__).default

    return register


def switched_off() -> bool:
    """torch's own switch. Asked for a whole graph in spite of it, torch would raise."""
    return os.environ.get("TORCH_COMPILE_DISABLE") == "1"


class Compiler:
    """Counts the work asked of `layers`, which are alike and so share their compiled code."""

    def __init__(self, layers: nn.ModuleList, config: Config) -> None:
        self.layers = layers
        self.flops_to_go = math.inf if config.is_toy else PAYS_FROM_FLOPS
        self.tried = False

    def expect(self, flops: float) -> None:
        self.flops_to_go -= flops
        if self.flops_to_go <= 0:
            self.start()

    def start(self) -> None:
        """The next call compiles. If that fails, as without a compiler, the layers run as is."""
        if self.tried or switched_off():
            return
        self.tried = True
        self._compiled = torch.compile(
            type(self.layers[0]).forward,
            dynamic=True,
            fullgraph=True,
            options={"compile_threads": 1},  # no pool of processes to leave behind
        )
        for layer in self.layers:
            layer.forward = partial(self._forward, layer)

    def _forward(self, layer: nn.Module, *args: Any) -> Tensor:
        from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException

        try:
            return self._compiled(layer, *args)
        except (FailOnRecompileLimitHit, TorchDynamoException) as error:
            logger.warning("ZUNA runs uncompiled, which is slower: %s", str(error).split("\n")[0])
            for each in self.layers:
                del each.forward
            return layer(*args)
