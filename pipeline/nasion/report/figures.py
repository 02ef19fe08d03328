"""The report's figures, as data URLs of SVG."""

import base64
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import scipy
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Ellipse
from matplotlib.transforms import Bbox, TransformedBbox

from nasion.report.display import extremes
from nasion.report.evidence import Case, Evidence
from nasion.summary import BANDS

INK, GREY, LINE = "#1c2733", "#7d8894", "#c9d0d8"
BLUE, PALE_BLUE, RED, AMBER = "#1261c4", "#e3eefc", "#cf5a4b", "#b87400"
COLUMNS = 900
TOP_HZ = 70
ALL_NAMED = 40  # with more electrodes, only those that the report speaks of
LABEL = (0.19, 0.1)  # the room that a name takes on the head
STYLE = {
    "font.size": 8.5,
    "text.parse_math": False,  # a channel may be called "POL $A1"
    "svg.hashsalt": "nasion",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": LINE,
    "xtick.color": LINE,
    "ytick.color": LINE,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "axes.labelcolor": INK,
    "text.color": INK,
    "lines.linewidth": 0.7,
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw within this, so that a user's own matplotlib settings do not reach the report."""
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the text names each channel too
        yield


def head_map(evidence: Evidence) -> str:
    figure = Figure((3.6, 3.6))
    axes = figure.add_axes((0, 0, 1, 1), aspect=1)
    reach = max(1.2, 0.14 + np.abs(evidence.places).max())
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
    axes.set_axis_off()
    for side in (-1, 1):
        axes.add_patch(Ellipse((side * 1.02, 0), 0.16, 0.36, fc="white", ec=LINE, lw=1.2))
    axes.add_patch(Circle((0, 0), 1, fc="#f7f9fb", ec=LINE, lw=1.2))
    axes.plot([-0.12, 0, 0.12], [0.993, 1.14, 0.993], color=LINE, lw=1.2)

    summary = evidence.summary
    looks = {suspect.channel: ("white", AMBER) for suspect in summary.suspects}
    for cells in summary.rebuilt:
        colour = RED if cells.still_bad else BLUE
        looks[cells.channel] = (colour if cells.replaced else PALE_BLUE, colour)
    size = float(np.clip(1600 / len(evidence.channels), 14, 55))
    fills, edges = zip(*(looks.get(name, (LINE, LINE)) for name in evidence.channels), strict=True)
    x, y = evidence.places.T
    axes.scatter(x, y, size, c=fills, edgecolors=edges, linewidths=1.3, zorder=3)
    places = dict(zip(evidence.channels, evidence.places, strict=True))
    taken = np.empty((0, 2))
    for name in [*reversed(looks), *(places if len(places) <= ALL_NAMED else [])]:
        if not (np.abs(taken - (place := places[name])) < LABEL).all(axis=1).any():
            taken = np.vstack([taken, place])
            axes.annotate(
                _short(name),
                place,
                (0, -2.5 - size**0.5 / 2),
                textcoords="offset points",
                ha="center",
                va="top",
                size=7,
                color=INK if name in looks else GREY,
            )
    return _as_url(figure)


def before_and_after(case: Case, sfreq: float) -> str:
    figure = Figure((9.2, 2.7))
    _traces(figure.add_axes((0.1, 0.16, 0.59, 0.82)), case, sfreq)
    _spectra(figure.add_axes((0.785, 0.16, 0.205, 0.82)), case, sfreq)
    return _as_url(figure)


def _traces(axes: Axes, case: Case, sfreq: float) -> None:
    """All rows share one scale, which the repair and the neighbours set."""
    sound = np.abs(case.traces[1:])
    gap = _round_up(2.5 * np.percentile(np.nan_to_num(sound), 97))
    step = -(-case.traces.shape[1] // COLUMNS)
    lines = extremes(case.traces, step).reshape(len(case.traces), -1)
    times = (case.start + np.arange(lines.shape[1]) * step / 2) / sfreq
    rebuilt = case.rebuilt[::step].repeat(2)
    names = ["Recorded", "Repaired", *map(_short, case.neighbours)]
    colours = [RED, INK, *[GREY] * len(case.neighbours)]
    drawn = [*zip(range(len(lines)), lines, colours, strict=True)]
    for row, line, colour in [*drawn, (1, np.where(rebuilt, lines[1], np.nan), BLUE)]:
        # A large swing leaves its band. Flattened, it would look like a saturated amplifier.
        [trace] = axes.plot(times, line.clip(-9 * gap, 9 * gap) - row * gap, color=colour)
        band = Bbox([[times[0], (-row - 0.8) * gap], [times[-1], (0.8 - row) * gap]])
        trace.set_clip_box(TransformedBbox(band, axes.transData))
    axes.fill_between(times, -1.5 * gap, -0.5 * gap, where=rebuilt.tolist(), fc=PALE_BLUE)
    if np.isnan(lines[0]).all():
        axes.text(times.mean(), 0, "Not recorded", color=GREY, ha="center", va="center")
    axes.set_yticks(-gap * np.arange(len(names)), names)
    axes.tick_params(left=False)
    axes.spines["left"].set_visible(False)
    axes.set_xlim(times[0], times[-1])
    axes.set_ylim((0.2 - len(names)) * gap, 0.8 * gap)
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.set_xlabel(f"Seconds. Rows are {gap:g} µV apart.")


def _spectra(axes: Axes, case: Case, sfreq: float) -> None:
    if not case.stretches:
        axes.set_axis_off()
        axes.text(0.5, 0.5, "No stretch is long enough\nfor a spectrum.", color=GREY, ha="center")
        return
    lengths = [stretch.shape[1] for stretch in case.stretches]
    size = max(2, min(round(2 * sfreq), max(lengths), sum(lengths) // 5))  # several, to average
    spectra = [
        scipy.signal.welch(stretch, sfreq, nperseg=min(size, stretch.shape[1]), nfft=size)
        for stretch in case.stretches
    ]
    frequencies = spectra[0][0]
    power = np.ma.masked_invalid([power for _, power in spectra]).mean(axis=0)
    kept = (frequencies > 0) & (frequencies <= TOP_HZ)
    decibels = (10 * np.ma.log10(power[:, kept])).filled(np.nan)
    axes.plot(frequencies[kept], decibels[2:].T, color=GREY, alpha=0.7)
    axes.plot(frequencies[kept], decibels[0], color=RED, lw=0.9)
    axes.plot(frequencies[kept], decibels[1], color=BLUE, lw=1.3)
    # The true channel's, if the repair has the share of its power that is expected.
    shares = np.full(kept.sum(), np.nan)
    for name, band in case.cells.bands.items():
        low, high = BANDS[name]
        shares[(frequencies[kept] >= low) & (frequencies[kept] <= high)] = band.expected_power
    expected = decibels[1] - 10 * np.log10(shares.clip(1e-3))
    axes.plot(frequencies[kept], expected, color=INK, lw=0.9, dashes=(2.5, 1.5))
    axes.set(xlabel="Hz", ylabel="dB (µV²/Hz)", xlim=(0, min(TOP_HZ, sfreq / 2)))
    if len(sound := decibels[1:][np.isfinite(decibels[1:])]):  # a flat channel lies far below
        axes.set_ylim(bottom=max(axes.get_ylim()[0], sound.min() - 20))


def _round_up(value: float) -> float:
    value = max(value, 1e-3)
    decade = 10 ** np.floor(np.log10(value))
    return float(next(step * decade for step in (1, 1.5, 2, 3, 5, 7, 10) if step * decade >= value))


def _short(name: str) -> str:
    name = re.sub(r"(?i)^EEG\s+(?=\D)|-Ref$", "", name)
    return name if len(name) <= 12 else f"{name[:11]}…"


def _as_url(figure: Figure) -> str:
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
