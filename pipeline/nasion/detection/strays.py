"""Faults that show beside the neighbours: noise, a wrong gain, hum, and bridges."""

from collections.abc import Iterator, Sequence

import numpy as np

from nasion.detection.bursts import EARSHOT, median
from nasion.detection.neighbourhood import Neighbourhoods
from nasion.detection.suspects import SuspectChannel
from nasion.dsp import TINY

# A band is alien if this share of its power is the channel's own, and that is this many times
# what is usual. Either pair will do. A source's band is not: the neighbours can predict it.
ALIEN = ((0.65, 2.5), (0.4, 7))
MATTERS = 0.7  # of the usual channel's power, which the own part must reach
BROAD = 4  # of six bands. A rhythm fills two at most, and muscle spares the lowest two.
LOUD, ODD = 5, 8  # times the usual power, to be called noisy and, in a few bands, to be listed
WRONG_GAIN, ODD_GAIN = 16, 6  # times the neighbours' power, in every band
LIFTED = 3  # times the usual channel's power
HUM, HUM_PEAK = 25, 8  # times the mains band's usual power, and that of the band below
STRANGE = 8  # times its neighbours' own power, across the bands, to be listed whatever its size
# Times less power between two channels than between their neighbours, and in each.
BRIDGED, MAYBE_BRIDGED = 25, 9
EVENED = 1  # their difference's power over what a usual channel has of its own


def find_strays(around: Neighbourhoods) -> Iterator[SuspectChannel]:
    """Yield at most one suspect for each channel."""
    with np.errstate(invalid="ignore"):
        usual = median(around.power, axis=0)
        surprise, gain = (_over_neighbours(x, around.rows) for x in (around.own, around.power))
        share, size, loudness = around.own / around.power, around.own / usual, around.power / usual
    alien = np.any([(share > least) & (surprise > times) for least, times in ALIEN], axis=0)
    alien, low = (alien & (size > MATTERS))[:, :-1], around.hertz[:-2]
    if len(low) < 2:
        return
    loudest = np.arange(len(share)), np.nan_to_num(loudness[:, :-1]).argmax(axis=1)
    broad = alien.sum(axis=1) >= min(BROAD, len(low))
    broken = broad & alien[:, :2].any(axis=1) & alien[loudest]
    # Far from its neighbours a sound channel has much of its own, so only gross noise tells.
    alone = around.distance[:, 1] > EARSHOT
    unsure = broken & alone & (np.median(loudness[:, :-1], axis=1) < ODD)
    odd = alien & (size[:, :-1] > ODD)
    # Gain multiplies the amplifier's own noise too, up where no brain reaches.
    least_gain = gain[:, :-1].min(axis=1)
    even = gain[:, :-1].max(axis=1) < 5 * least_gain
    # A source that outshines the EEG in every band lifts its neighbours too.
    lifted = median(median(loudness[around.rows[:, :3], :-1], axis=1)[:, 0], axis=1)[:, 0] > LIFTED
    hum = (gain[:, -1] > HUM) & (around.power[:, -1] > HUM_PEAK * around.power[:, -2])
    hum &= around.power[:, -1] > usual[0, :-1].sum() / 2
    strange = np.log(surprise[:, :-1]).mean(axis=1) > np.log(STRANGE)

    listed = broken | odd.any(axis=1) | hum | (least_gain > ODD_GAIN) | strange
    for row in np.flatnonzero(listed).tolist():
        times = np.sqrt(gain[row, :-1].max())
        if (
            even[row]
            and least_gain[row] > ODD_GAIN
            and not (broken[row] and share[row].min() > 0.6)
        ):
            reason = f"It is {np.sqrt(np.median(gain[row, :-1])):.0f} times its neighbours' size"
            if least_gain[row] > WRONG_GAIN and not lifted[row]:
                yield SuspectChannel(
                    row, "noisy", f"{reason} in every band, as with a wrong gain.", True
                )
            else:
                yield SuspectChannel(
                    row, "doubtful", f"{reason}: a wrong gain, or a gap in the skull."
                )
        elif unsure[row]:
            reason = "It does not follow the others, but no electrode is near enough to tell."
            yield SuspectChannel(row, "doubtful", reason)
        elif broken[row]:
            useless = bool(np.median(share[row, :-1]) > 0.7)
            if times**2 > LOUD:
                reason = f"Noise that its neighbours do not share, up to {times:.0f} times the EEG."
                yield SuspectChannel(row, "noisy", reason, useless)
            else:
                yield SuspectChannel(
                    row, "unrelated", "It does not follow the channels around it.", useless
                )
        elif hum[row]:
            reason = (
                "Its mains hum is louder than the EEG. Filter it at 50 or 60 Hz; the rest is sound."
            )
            yield SuspectChannel(row, "hum", reason)
        elif odd[row].any():
            bands = np.flatnonzero(odd[row])
            hertz = f"{low[bands[0]]} to {around.hertz[bands[-1] + 1]} Hz"
            cause = "muscle" if bands[0] >= 2 else "a shallow source, or a poor contact"
            yield SuspectChannel(
                row, "doubtful", f"It alone is loud from {hertz}: that may be {cause}."
            )
        else:
            reason = "It has far more of its own than its neighbours: a poor contact, or muscle."
            yield SuspectChannel(row, "doubtful", reason)


def _over_neighbours(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Divide [channels, bands] by the neighbours' median, or the cap's where that is higher."""
    return values / (np.fmax(median(values[rows], axis=1)[:, 0], median(values, axis=0)) + TINY)


def find_bridges(around: Neighbourhoods, names: Sequence[str]) -> Iterator[SuspectChannel]:
    """Gel between two electrodes evens out every band, their own noise included."""
    apart = around.apart[..., :-1]
    if not apart.size:
        return
    steepness = apart / around.distance[..., None].clip(1e-3)
    usual = median(median(steepness[:, :4], axis=1)[:, 0][around.rows], axis=1)
    closeness = np.minimum(usual / steepness, around.power[:, None, :-1] / apart * 2)
    likeness = np.minimum(median(closeness, axis=2)[..., 0], 4 * closeness.min(axis=2))
    # Two electrodes that one large source reaches alike still have their own noise.
    evened = median(apart / median(around.own[:, :-1], axis=0), axis=2)[..., 0] < EVENED
    pairs = np.argwhere(evened & (likeness > MAYBE_BRIDGED)).tolist()
    suspects = {}
    for row, place in sorted(pairs, key=lambda pair: likeness[*pair]):  # the likest is named
        twin = int(around.rows[row, place])
        for one, other in ((row, twin), (twin, row)):
            suspects[one] = (
                SuspectChannel(one, "bridged", f"It is almost the same as {names[other]}.")
                if likeness[row, place] > BRIDGED
                else SuspectChannel(
                    one, "doubtful", f"It is much like {names[other]}: maybe a bridge."
                )
            )
    yield from suspects.values()
