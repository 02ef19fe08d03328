"""Follow the decoder's velocity from noise at t = 1 to signal at t = 0."""

from collections.abc import Callable

from torch import Tensor

Velocity = Callable[[Tensor, float], Tensor]


def euler(velocity: Velocity, z: Tensor, steps: int) -> Tensor:
    """Upstream's sampler."""
    for step in range(steps, 0, -1):
        z = z - velocity(z, step / steps) / steps
    return z


SAMPLERS = {"euler": euler}
