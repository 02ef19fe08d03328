"""Each kind of suspect, as a paper's methods would define it."""

from nasion.detection import strays, stuck
from nasion.detection.bursts import SOUND

CRITERIA = {
    "flat": f"channels under {stuck.FLAT:.0%} of the usual range for over {1 - SOUND:.0%} of the "
    "time",
    "saturated": "samples at the amplifier's limit",
    "noisy": f"channels with over {strays.LOUD} times their neighbours' power, which these could "
    f"not predict in {strays.BROAD} or more of six bands, or over {strays.WRONG_GAIN} times in all",
    "bridged": f"pairs of channels whose difference had {strays.BRIDGED} times less power than "
    "usual at their distance",
    "unrelated": f"channels of ordinary size that their neighbours could not predict in "
    f"{strays.BROAD} or more of six bands",
    "bursts": "pops, broadband noise and dropouts that showed on one electrode alone",
    "hum": f"channels with over {strays.HUM} times their neighbours' power at the mains frequency",
}
