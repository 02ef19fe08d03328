"""What looks broken, and why."""

from nasion.detection.bursts import BurstDetector, Bursts, join_bursts
from nasion.detection.criteria import CRITERIA
from nasion.detection.listing import list_suspects, suspect_warnings
from nasion.detection.screening import MIN_CLEAN_FRAMES, Screening, screen
from nasion.detection.search import Search, plan_search
from nasion.detection.stream import StreamDetector
from nasion.detection.suspects import BURSTS, Findings, SuspectChannel
