import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from nasion import spans

SHAPE = (3, 40)
some_runs = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30), st.integers(0, 9))).map(
    lambda drawn: spans.as_spans((row, start, start + length) for row, start, length in drawn)
)


@settings(max_examples=100)
@given(some_runs, some_runs, st.integers(-50, 50))
def test_runs_behave_as_the_masks_they_stand_for(first, second, by):
    one, other = spans.to_mask(first, SHAPE), spans.to_mask(second, SHAPE)

    moved = spans.subtract(spans.shift(first, by), spans.shift(second, by))

    assert_array_equal(spans.merge(first, second), spans.from_mask(one | other))
    assert_array_equal(spans.shift(moved, np.full(3, -by)), spans.from_mask(one & ~other))


def test_times_are_merged_and_subtracted_like_spans():
    merged = spans.merge_times(np.array([[5, 9], [0, 2]]), np.array([[2, 3], [6, 7]]))

    assert merged.tolist() == [[0, 3], [5, 9]] and spans.merge_times().shape == (0, 2)
    assert spans.subtract_times(merged, np.array([[1, 6]])).tolist() == [[0, 1], [6, 9]]
