"""Raising a threshold does what its comment says."""

import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from benchmarks.spoiling import spoil
from nasion import detection
from nasion.detection import DetectionConfig, StreamCap, StreamDetector, join_bursts, screen
from nasion.dsp import Bands
from nasion.recording.simulation import simulate
from spatial_kit import blocks_of, recording, sensors_of


def test_some_rule_reads_each_threshold():
    source = "".join(path.read_text("utf-8") for path in Path(detection.__path__[0]).glob("*.py"))

    read = set(re.findall(r"\bconfig\.(\w+)", source))

    assert {field.name for field in fields(DetectionConfig)} <= read


@pytest.mark.parametrize(
    ("fault", "size", "threshold", "value", "before", "after"),
    [
        ("slow noise", 0.5, "noisy_power_ratio", 1e4, {"noisy"}, {"unrelated"}),
        ("unrelated", 1, "min_residual_power_ratio", 1e4, {"unrelated"}, {"doubtful"}),
        ("gain", 0.7, "gain_power_ratio", 1e4, {"noisy"}, {"doubtful"}),
        ("bridged", 0.8, "bridge_power_ratio", 1e6, {"bridged"}, {"doubtful"}),
        ("mains", 0.5, "hum_power_ratio", 1e9, {"hum"}, set()),
    ],
)
@pytest.mark.slow
def test_a_higher_threshold_changes_a_channels_kind(fault, size, threshold, value, before, after):
    raw, _ = spoil(simulate(30, 128, 32), [(fault, size)], np.random.default_rng(0))
    sensors = sensors_of(raw)

    def kinds(**thresholds):
        config = DetectionConfig(**thresholds)
        found = screen(blocks_of(raw.get_data(), sensors), sensors, config=config)
        return {suspect.kind for suspect in found.suspects}

    assert (kinds(), kinds(**{threshold: value})) == (before, after)


def test_a_higher_threshold_misses_a_pop():
    data, sensors = recording()
    data[9, 500:628] += 200e-6 * np.exp(-np.arange(128) / 20)

    def causes(**thresholds):
        config = DetectionConfig(**thresholds)
        return join_bursts(screen(blocks_of(data, sensors), sensors, config=config).bursts)

    assert "pop" in causes() and "pop" not in causes(pop_slope_ratio=1000)


def test_files_and_streams_share_the_threshold_for_a_flat_channel():
    data, sensors = recording()
    bands, known = Bands(sensors.sfreq), np.ones(len(data), bool)
    data[9] *= 0.15
    covariances = np.array([part @ part.T for part in bands.split(data.T)])

    def flat(**thresholds):
        config = DetectionConfig(**thresholds)
        in_file = screen(blocks_of(data, sensors), sensors, config=config).suspects
        cap = StreamCap(sensors.derivation, sensors.positions, known, ~known)
        stream = StreamDetector(covariances, bands, cap, config)
        stream.judge(np.random.default_rng(0).normal(0, 20e-6, (3 * bands.hop, len(data))))
        for hop in range(stream.latency_hops):
            stream.judge(data[:, hop * bands.hop : (hop + stream.window_hops) * bands.hop].T)
        return (9, "flat") in [one[:2] for one in in_file], stream.faults.get(9) == "flat"

    assert flat() == (False, False) and flat(flat_range_ratio=0.4) == (True, True)
