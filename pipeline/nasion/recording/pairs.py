"""Recordings whose channels do not share one reference: bipolar chains, or C3-M2 beside C4-M1.

Only the names tell this. Each channel is then one electrode less another.
"""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nasion.recording.names import site, site_and_reference

EARS = ("a1", "a2", "m1", "m2")
#: An electrode that only ever comes second is a reference, if it is an ear or in so many channels.
MIN_REFERENCE_CHANNELS = 3
#: Stands for the reference of those channels whose names tell none.
UNNAMED_REFERENCE = "Ref"


class Wiring(NamedTuple):
    """The electrodes behind a recording's channels. `dsp.Pairs` has the same fields."""

    positions: np.ndarray  # (n_electrodes, 3), metres in the head frame
    names: list[str]
    matrix: np.ndarray  # (n_channels, n_electrodes): +1 and -1 in each row
    is_reference: np.ndarray  # bool (n_electrodes,)

    def places(self) -> np.ndarray:
        """Where each channel counts as lying: between its electrodes, without a reference."""
        ends = abs(self.matrix) == 1
        own = ends & ~self.is_reference
        own = np.where(own.any(axis=1, keepdims=True), own, ends | (self.matrix > 0))
        return own @ self.positions / own.sum(axis=1, keepdims=True)

    def rows_of(self, name: str) -> list[int]:
        """The channels that a name stands for: all of an electrode's, or each copy of a pair."""
        sites, wanted = [site(one) for one in self.names], set(site_and_reference(name)) - {""}
        if not wanted or not wanted <= set(sites):
            return []
        ends = abs(self.matrix[:, [sites.index(one) for one in wanted]])
        return np.flatnonzero((ends > 1 / 2).all(axis=1)).tolist()


def second_sites(names: Sequence[str], known: Container[str]) -> dict[str, str]:
    """For each name of two `known` sites, such as 'C3-M2', the second site."""
    pairs = {name: site_and_reference(name) for name in names}
    return {name: b for name, (a, b) in pairs.items() if a in known and b in known}


def bipolar(names: Sequence[str], known: Container[str]) -> list[str]:
    """Names of two electrodes, unless the second is an ear or the reference of most channels."""
    second = second_sites(names, known)
    uses, n_electrodes = Counter(second.values()), sum(site(name) in known for name in names)
    return [
        name
        for name, reference in second.items()
        if 2 * uses[reference] <= n_electrodes and (reference not in EARS or site(name) in EARS)
    ]


def has_one_reference(names: Sequence[str], known: Container[str]) -> bool:
    """Whether most channels share a reference. A few bipolar ones beside them pass through."""
    few = bipolar(names, known)
    rest = [name for name in names if name not in few and site(name) in known]
    return len(few) <= len(rest) and len(set(second_sites(rest, known).values())) <= 1


def pairs_among(names: Sequence[str], known: Container[str]) -> dict[str, tuple[str, str]]:
    """The two sites of each channel that can be placed."""
    pairs = {}
    for name in names:
        first, second = site_and_reference(name)
        second = site(UNNAMED_REFERENCE) if second in ("", "ref") else second
        if first in known and second in known and first != second:
            pairs[name] = first, second
    return pairs


def wire(
    pairs: Sequence[tuple[str, str]], electrodes: Mapping[str, tuple[str, np.ndarray]]
) -> Wiring:
    """Return the wiring of some channels, given each site's spelling and position.

    A pair whose second site is empty is that electrode against the mean of the recorded ones.
    """
    sites = list(dict.fromkeys(one for pair in pairs for one in pair if one))
    matrix = np.array([[(one == a) - (one == b) for one in sites] for a, b in pairs], float)
    alone = matrix.sum(axis=1) > 0
    n_seconds = (matrix < 0).sum(axis=0)
    # A channel between the ears, such as A1-A2, leaves both of them references.
    is_first = np.isin(sites, [a for a, b in pairs if b and not (a in EARS and b in EARS)])
    is_reference = np.isin(sites, [*EARS, site(UNNAMED_REFERENCE)])
    is_reference = (is_reference | (n_seconds >= MIN_REFERENCE_CHANNELS)) & ~is_first
    recorded = matrix[~alone].any(axis=0) & ~is_reference
    matrix[alone] -= recorded / max(1, recorded.sum())
    names, positions = zip(*(electrodes[one] for one in sites), strict=True)
    return Wiring(np.array(positions), list(names), matrix, is_reference)
