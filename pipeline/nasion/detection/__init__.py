"""Every rule for what looks broken, in files and in streams, and the verdict.

What the brain or the eyes make shows on neighbouring electrodes too: it has a *field*. An
electrode's fault has none. So nearly every rule looks at a channel's *residual*, the part of it
that its neighbours do not predict. What is in doubt is listed and left as it is.

    config.py    every threshold, and what raising it does
    search.py    the way in: `screen` judges a sample, and `plan_search` a whole recording
    sound.py     the channels that behave as one head, which all others are compared with
    channels.py  whole channels: flat, noisy, unrelated, drifting, bridged, hum
    spectrum.py  which frequencies of such a channel are spoiled
    bursts.py    short spans: clipping, dropouts, pops, hiss, swings
    gross.py     huge swings, loose electrodes, and stretches that are lost or loud
    coarse.py    what those measure on: the decimated signal, neighbours and baselines
    pairs.py     the same for bipolar channels, and for several references
    stream.py    the causal rules, for a live stream
    findings.py  what was found, as faults to act on
    verdict.py   good, check or unusable
"""

from nasion.detection.config import DetectionConfig
from nasion.detection.findings import (
    CRITERIA,
    Bursts,
    Detections,
    SuspectChannel,
    join_bursts,
    on_channels,
    suspect_warnings,
)
from nasion.detection.search import Screening, Search, plan_search, screen
from nasion.detection.stream import StepDetector, StreamCap, StreamDetector, is_lost
from nasion.detection.verdict import Aftermath, judge
