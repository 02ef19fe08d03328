import numpy as np
import pytest

from benchmarks.random_weights import write_checkpoint
from nasion.zuna.runner import Window


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny ZUNA1.1 with random weights. Copy it before changing it."""
    return write_checkpoint(tmp_path_factory.mktemp("zuna") / "tiny")


@pytest.fixture(scope="session")
def make_windows():
    def make(lengths, seed=0):
        rng = np.random.default_rng(seed)
        return [
            Window(
                0.1 * rng.standard_normal((n, 32), np.float32),
                rng.integers(0, 40, (n, 4), np.int32),
                rng.standard_normal((n, 32), np.float32),
            )
            for n in lengths
        ]

    return make
