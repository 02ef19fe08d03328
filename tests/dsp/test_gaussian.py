"""Each function against the textbook's longer way to the same result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nasion.dsp import Derivation, gaussian
from nasion.dsp.kernels import LEFT_RIGHT, field_kernels


@pytest.fixture(params=[6, gaussian.MIN_CHOLESKY_CHANNELS])
def covariance(request):
    values = np.random.default_rng(0).normal(size=(request.param, 3 * request.param))
    return values @ values.T


def test_conditioning_is_ordinary_kriging(covariance):
    seen = np.arange(len(covariance)) >= 2
    ones = np.ones((seen.sum(), 1))
    system = np.block([[covariance[2:, 2:], ones], [ones.T, 0]])
    expected = np.linalg.solve(system, np.vstack([covariance[2:, :2], [1, 1]]))[:-1].T
    residual = np.c_[np.eye(2), -expected]

    (weights,), (errors,) = gaussian.kriging_weights(covariance[None], seen)

    assert_allclose(weights, expected, atol=1e-10)
    assert_allclose(errors, residual @ covariance @ residual.T)


def test_a_marginal_is_the_precision_of_those_channels_alone(covariance):
    kept = np.arange(len(covariance)) % 3 > 0

    (marginal,) = gaussian.marginal(gaussian.invert(covariance)[None], kept)

    assert_allclose(marginal, gaussian.invert(covariance[kept][:, kept]), atol=1e-12)


def test_the_leave_one_out_error_is_that_of_hiding_each_channel_in_turn(covariance):
    precision = gaussian.invert(covariance)[None]
    each = [gaussian.condition(precision, np.array([row]))[1] for row in range(len(covariance))]

    derivation = Derivation(np.zeros((len(covariance), 3)))

    assert_allclose(derivation.leave_one_out_error(precision, covariance)[0], np.ravel(each))


def test_a_mixture_finds_the_weights_and_the_noisy_channel():
    values = np.random.default_rng(0).normal(size=(2, 12, 4))
    parts, true = values @ values.mT, np.r_[3, 0.5, 20, np.ones(11)]
    covariance = np.tensordot(true[:2], parts, 1) + np.diag(true[2:])

    weights, _ = gaussian.fit_mixture(covariance, parts, np.ones(14), np.zeros(14), 0, 500)

    assert_allclose(weights, true, rtol=0.01)


def test_each_kernel_is_a_covariance_and_the_same_in_a_mirror():
    positions = np.random.default_rng(0).normal(0, 0.05, (20, 3))
    mirrored = field_kernels(positions * LEFT_RIGHT)

    for name, kernel in field_kernels(positions).items():
        assert np.linalg.eigvalsh(kernel).min() > -1e-10 * kernel.max(), name
        assert_allclose(mirrored[name], kernel, err_msg=name)
