"""Every rule for what looks broken, in files and in streams.

What the brain or the eyes make shows on neighbouring electrodes too: it has a *field*. An
electrode's fault has none. So nearly every rule looks at a channel's *residual*, the part of it
that its neighbours do not predict. What is in doubt is listed and left as it is.

    config.py    every threshold, and what raising it does
    search.py    the way in: `screen` judges a sample, and `plan_search` a whole recording
    channels.py  whole channels: flat, noisy, unrelated, bridged, hum
    bursts.py    short spans: clipping, dropouts, pops, hiss, swings
    coarse.py    what those two measure on: the decimated signal, neighbours and baselines
    stream.py    the causal rules, for a live stream
    findings.py  what was found, as marks and as a summary lists it
"""

from nasion.detection.bursts import BurstDetector
from nasion.detection.config import DetectionConfig
from nasion.detection.findings import (
    CRITERIA,
    Bursts,
    Finding,
    Findings,
    Stretch,
    SuspectChannel,
    join_bursts,
    list_suspects,
    on_channels,
    suspect_warnings,
)
from nasion.detection.search import Screening, Search, plan_search, screen
from nasion.detection.stream import StreamDetector
