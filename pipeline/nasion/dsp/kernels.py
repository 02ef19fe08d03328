"""Kernels: the covariances between electrodes that follow from their positions alone.

Positions are (n_electrodes, 3), in metres in MNE's head frame: x to the right, y to the nose and
z up. A kernel has no unit; a fit gives it a weight in V². See Rasmussen and Williams (2006),
Gaussian Processes for Machine Learning, section 4.2.
"""

import numpy as np
from numpy.polynomial.legendre import legval
from scipy.spatial.distance import cdist

#: Multiplies a position into its image on the other side of the head.
LEFT_RIGHT = np.array([-1, 1, 1])

#: Length scales of the fields: of shallow sources, of deep ones, of very smooth ones, of those
#: that both hemispheres share, and of the artefacts that stay near the eyes or the cap's rim.
NARROW_M, WIDE_M, SMOOTH_M, BILATERAL_M, ARTEFACT_M = 0.06, 0.16, 0.07, 0.14, 0.03
#: Muscle's power falls by a factor of e with each half of this height, within these heights.
MUSCLE_FALL_M, MUSCLE_HEIGHTS_M = 0.05, (-0.1, 0.2)
#: The middle of the right temporal muscle, between T8 and FT8, and the distance over which the
#: amplitude that it gives falls by a factor of e. No muscle is louder in the EEG.
TEMPORALIS, TEMPORALIS_FALL_M = np.array([0.08, 0.025, 0.025]), 0.035
#: The middles of the eyes.
EYES = np.array([[-0.025, 0.075, -0.005], [0.025, 0.075, -0.005]])
#: An electrode counts as no nearer to an eye than this, or its potential would have no bound.
MIN_EYE_DISTANCE_M = 0.02
#: Each electrode's own noise in `generic_covariance`, as a share of the field's variance.
GENERIC_NOISE_SHARE = 0.01
#: The length scale and the noise's share in `generic_step_covariance`.
STEP_SCALE_M, STEP_NOISE_SHARE = 0.15, 0.02
#: The spherical spline's order m, its number of terms and its ridge, as in MNE.
SPLINE_STIFFNESS, SPLINE_TERMS, SPLINE_RIDGE = 4, 50, 1e-5
#: An electrode this near to the centre of the head has no direction.
MIN_RADIUS_M = 1e-12


def matern(distance: np.ndarray, scale: float) -> np.ndarray:
    """The Matérn kernel of order 3/2: (1 + r) exp(-r), where r = sqrt(3) distance / scale."""
    reduced = np.sqrt(3) * distance / scale
    return (1 + reduced) * np.exp(-reduced)


def field_kernels(positions: np.ndarray, others: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Return, by name, the kernels (n_electrodes, n_others) of which EEG's covariance is a sum.

    Each stays the same when both of its electrodes are mirrored from left to right.
    """
    others = positions if others is None else others
    distance, across = cdist(positions, others), cdist(positions * LEFT_RIGHT, others)
    eyes, other_eyes = _eye_potentials(positions), _eye_potentials(others)
    eye_sizes = (np.linalg.norm(potentials, axis=1) for potentials in (eyes, other_eyes))
    heights = (z.clip(*MUSCLE_HEIGHTS_M) for _, _, z in (positions.T, others.T))
    local = np.exp(-distance / ARTEFACT_M)
    return {
        "narrow": matern(distance, NARROW_M),
        "wide": matern(distance, WIDE_M),
        "smooth": np.exp(-((distance / SMOOTH_M) ** 2) / 2),
        "bilateral": matern(distance, BILATERAL_M) + matern(across, BILATERAL_M),
        "near_eyes": local * np.outer(*eye_sizes),  # what the eyes' dipoles leave unexplained
        "muscle": local * np.exp(-np.add.outer(*heights) / MUSCLE_FALL_M),
        "temporalis": local * np.outer(over_temporalis(positions), over_temporalis(others)),
        "glances": np.outer(eyes[:, 0], other_eyes[:, 0]),  # dipoles along x
        "blinks": eyes[:, 1:] @ other_eyes[:, 1:].T,  # dipoles along y and z
    }


def over_temporalis(positions: np.ndarray) -> np.ndarray:
    """Return how near (n_electrodes,) each lies to the temporal muscle of its side, from 0 to 1."""
    distance = cdist(positions, [TEMPORALIS, TEMPORALIS * LEFT_RIGHT]).min(axis=1)
    return np.exp(-distance / TEMPORALIS_FALL_M)


def _eye_potentials(positions: np.ndarray) -> np.ndarray:
    """Return the potentials (n_electrodes, 3) of a dipole in both eyes, r / |r|³, by its axis."""
    rays = positions[:, None] - EYES
    distance = np.maximum(np.linalg.norm(rays, axis=2, keepdims=True), MIN_EYE_DISTANCE_M)
    return (rays / distance**3).sum(axis=1)


def generic_covariance(positions: np.ndarray) -> np.ndarray:
    """Return a covariance that roughly suits any head, for use before anything is fitted."""
    noise = GENERIC_NOISE_SHARE * np.eye(len(positions))
    return matern(cdist(positions, positions), WIDE_M) + noise


def generic_step_covariance(positions: np.ndarray) -> np.ndarray:
    """The same for the steps between samples, whose field is rougher: exp(-distance / scale)."""
    noise = STEP_NOISE_SHARE * np.eye(len(positions))
    return np.exp(-cdist(positions, positions) / STEP_SCALE_M) + noise


def spline_kernel(positions: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return the covariance under which kriging is the spherical spline of Perrin et al. (1989).

    g(x) = sum over n of (2n + 1) / (4 pi (n (n + 1))^m) P_n(x), where P_n is a Legendre polynomial
    and x the cosine of the angle between two electrodes, seen from `origin`.
    """
    directions = positions - origin
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), MIN_RADIUS_M)
    n = np.arange(1.0, SPLINE_TERMS + 1)
    factors = (2 * n + 1) / (4 * np.pi * (n * (n + 1)) ** SPLINE_STIFFNESS)
    kernel = legval(directions @ directions.T, np.r_[0, factors])
    return kernel + SPLINE_RIDGE * np.eye(len(kernel))
