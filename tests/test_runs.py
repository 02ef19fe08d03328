import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nasion import runs

SHAPE = (3, 40)
some_runs = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30), st.integers(0, 9))).map(
    lambda drawn: runs.as_runs((row, start, start + length) for row, start, length in drawn)
)


@settings(max_examples=100)
@given(some_runs, some_runs, st.integers(-50, 50))
def test_runs_behave_as_the_masks_they_stand_for(first, second, by):
    one, other = runs.to_mask(first, SHAPE), runs.to_mask(second, SHAPE)

    moved = runs.subtract(runs.shift(first, by), runs.shift(second, by))

    assert_array_equal(runs.merge(first, second), runs.from_mask(one | other))
    assert_array_equal(runs.shift(moved, np.full(3, -by)), runs.from_mask(one & ~other))
