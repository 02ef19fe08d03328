import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose

from nasion.zuna import recipes

RATES = [128, 160, 250, 300.307, 500, 1000, 2048]


def tones(times, top):
    return np.sin(2 * np.pi * np.outer([1, 10, top], times) + 0.3) + 50


@pytest.mark.parametrize("sfreq", RATES)
def test_resampler_keeps_time_and_size_in_both_directions(sfreq):
    top = 0.42 * min(sfreq, 256)
    own, at_256 = np.arange(round(6 * sfreq)) / sfreq, np.arange(6 * 256) / 256

    there = recipes.resample(tones(own, top), 0, sfreq / 256, len(at_256))
    back = recipes.resample(there, 0, 256 / sfreq, len(own))

    assert_allclose(there[:, 256:-256], tones(at_256, top)[:, 256:-256], atol=1e-3)
    inner = (own > 1) & (own < 5)
    assert_allclose(back[:, inner], tones(own, top)[:, inner], atol=1e-3)


def test_resampler_removes_what_would_alias():
    tone = np.sin(2 * np.pi * 150 * np.arange(6000) / 1000)[None]

    assert abs(recipes.resample(tone, 0, 1000 / 256, 1536)[:, 256:-256]).max() < 1e-3


def test_highpass_is_mnes():
    data = np.random.default_rng(0).normal(size=(2, 3000)).cumsum(axis=1)

    assert_allclose(recipes.highpass(data), mne.filter.filter_data(data, 256, 0.5, None), atol=1e-9)
