"""Follow the decoder's velocity from noise at t = 1 to signal at t = 0."""

from collections.abc import Callable

from torch import Tensor

Velocity = Callable[[Tensor, float], Tensor]


def euler(velocity: Velocity, z: Tensor, steps: int) -> Tensor:
    """Upstream's sampler."""
    for step in range(steps, 0, -1):
        z = z - velocity(z, step / steps) / steps
    return z


def adams(velocity: Velocity, z: Tensor, steps: int) -> Tensor:
    """Adams-Bashforth: second order at Euler's cost, by extrapolating from the last velocity."""
    last = None
    for step in range(steps, 0, -1):
        now = velocity(z, step / steps)
        z = z - (now if last is None else 1.5 * now - 0.5 * last) / steps
        last = now
    return z


SAMPLERS = {"euler": euler, "adams": adams}
