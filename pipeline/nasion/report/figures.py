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
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Ellipse
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox, TransformedBbox

from nasion.report.display import STATES, extremes
from nasion.report.evidence import Case, Evidence
from nasion.summary import BANDS, Rebuilt
from nasion.wording import Clock

INK, GREY, LINE = "#1c2733", "#7d8894", "#c9d0d8"
BLUE, PALE_BLUE, RED, AMBER = "#1261c4", "#e3eefc", "#cf5a4b", "#b87400"
COLUMNS = 900
STATE_COLOURS = dict(
    zip(
        STATES, ("#eef1f4", "#9cc3f2", BLUE, "#f0c36a", RED, "#b79bd9", "#6d4c9f", INK), strict=True
    )
)
COLUMN_BOUNDS = (0.1, 0.59), (0.785, 0.205)  # the left edge and width of traces, and of spectra
TOP_HZ, FLOOR_DB = 70, -60
MOST_ROWS_NAMED = 32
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
    looks = {name: ("white", AMBER) for suspect in summary.suspects for name in suspect.channels}
    for cells in summary.rebuilt:
        colour = RED if cells.still_bad else BLUE
        looks[cells.channel] = (colour if cells.replaced else PALE_BLUE, colour)
    size = float(np.clip(1600 / len(evidence.channels), 14, 55))
    fills, edges = zip(*(looks.get(name, (LINE, LINE)) for name in evidence.channels), strict=True)
    for name, ends in evidence.lines.items():
        axes.plot(*np.transpose(ends), color=looks.get(name, (LINE, LINE))[1], lw=1.6, zorder=2)
    x, y = evidence.places.T
    size /= 4 if evidence.lines else 1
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


def channel_map(evidence: Evidence) -> str:
    """Channels by time, each coloured by its state."""
    names, states = evidence.channels, evidence.overview.states
    figure = Figure((9.2, height := 0.7 + min(3.6, 0.13 * len(names))))
    axes = figure.add_axes((0.1, 0.5 / height, 0.89, 1 - 0.55 / height))
    extent = 0, evidence.n_times / evidence.sfreq, len(names) - 1 / 2, -1 / 2
    colours = to_rgba_array(list(STATE_COLOURS.values()))
    axes.imshow(colours[states], aspect="auto", interpolation="none", extent=extent)
    _name_rows(axes, names, np.arange(len(names)))
    _name_times(axes, evidence.clock)
    return _as_url(figure)


def all_channels(evidence: Evidence) -> str:
    """Every channel's trace as recorded, and its spectrum. Suspects are amber."""
    overview, names, sfreq = evidence.overview, evidence.channels, evidence.sfreq
    figure = Figure((9.2, height := 0.7 + min(7, max(2, 0.2 * len(names)))))
    bottom, tall = 0.5 / height, 1 - 0.55 / height
    axes, side = (figure.add_axes((x, bottom, wide, tall)) for x, wide in COLUMN_BOUNDS)
    suspect = {name for one in evidence.summary.suspects if one.whole for name in one.channels}
    colours = [AMBER if name in suspect else GREY for name in names]
    gap = _round_up(3 * np.median(np.percentile(abs(np.nan_to_num(overview.traces)), 97, axis=1)))
    times, lines = _lines(overview.traces, overview.start, sfreq, COLUMNS // 3)
    for row, (line, colour) in enumerate(zip(lines, colours, strict=True)):
        axes.plot(times, line.clip(-3 * gap, 3 * gap) - row * gap, color=colour, lw=0.5)
    _name_rows(axes, names, -gap * np.arange(len(names)))
    axes.set(xlim=(times[0], times[-1]), ylim=(-len(names) * gap, gap))
    _name_times(axes, evidence.clock, f" Rows are {gap:g} µV apart.")
    if spectrum := _decibels(side, overview.stretches, sfreq):
        for line, colour in zip(spectrum[1], colours, strict=True):
            side.plot(spectrum[0], line, color=colour, alpha=0.7, zorder=2 + (colour == AMBER))
    return _as_url(figure)


def _name_rows(axes: Axes, names: list[str], heights: np.ndarray) -> None:
    step = -(-len(names) // MOST_ROWS_NAMED)
    axes.set_yticks(heights[::step], map(_short, names[::step]), size=7)
    axes.tick_params(left=False)
    axes.spines["left"].set_visible(False)


def _name_times(axes: Axes, clock: Clock, remark: str = "") -> None:
    """The axis counts seconds from the first sample, with epochs end to end."""
    length, sfreq = clock.epoch_length, clock.sfreq
    first, last = np.multiply(axes.get_xlim(), sfreq)
    if length and last - first >= 2 * length:
        rounded = MaxNLocator(integer=True).tick_values(first / length, last / length)
        epochs = [epoch for epoch in map(int, rounded) if first <= epoch * length < last]
        axes.set_xticks([epoch * length / sfreq for epoch in epochs], map(str, epochs))
        axes.set_xlabel("Epochs, each numbered at its start." + remark)
        return

    def label(seconds: float, _: float) -> str:
        epoch = round(seconds * sfreq) // length if length else 0
        return (f"{epoch}: " if length else "") + clock.moment(seconds * sfreq, epoch)

    axes.xaxis.set_major_formatter(label)
    axes.set_xlabel(("Epoch: seconds from its event." if length else "Seconds.") + remark)


def _lines(traces: np.ndarray, start: int, sfreq: float, columns: int) -> tuple[np.ndarray, ...]:
    """Return the seconds and the values to draw: each column's lowest and highest."""
    step = -(-traces.shape[1] // columns)
    lines = extremes(traces, step).reshape(len(traces), -1)
    return (start + np.arange(lines.shape[1]) * step / 2) / sfreq, lines


def before_and_after(case: Case, clock: Clock) -> str:
    figure = Figure((9.2, 2.7))
    left, right = (figure.add_axes((x, 0.16, width, 0.82)) for x, width in COLUMN_BOUNDS)
    _traces(left, case, clock)
    _spectra(right, case, clock.sfreq)
    return _as_url(figure)


def _traces(axes: Axes, case: Case, clock: Clock) -> None:
    """All rows share one scale, which the repair and the neighbours set."""
    is_repair = isinstance(case.cells, Rebuilt)
    gap = _round_up(2.5 * np.percentile(np.nan_to_num(abs(case.traces[2 - is_repair :])), 97))
    times, lines = _lines(case.traces[1 - is_repair :], case.start, clock.sfreq, COLUMNS)
    rebuilt = case.rebuilt[:: -(-len(case.rebuilt) // COLUMNS)].repeat(2)
    names = ["Recorded", *["Repaired"] * is_repair, *map(_short, case.neighbours)]
    colours = [RED, *[INK] * is_repair, *[GREY] * len(case.neighbours)]
    drawn = [*zip(range(len(lines)), lines, colours, strict=True)]
    drawn += [(1, np.where(rebuilt, lines[1], np.nan), BLUE)] * is_repair
    for row, line, colour in drawn:
        # A large swing leaves its band. Flattened, it would look like a saturated amplifier.
        [trace] = axes.plot(times, line.clip(-9 * gap, 9 * gap) - row * gap, color=colour)
        band = Bbox([[times[0], (-row - 0.8) * gap], [times[-1], (0.8 - row) * gap]])
        trace.set_clip_box(TransformedBbox(band, axes.transData))
    bottom, top = (np.array([-1 / 2, 1 / 2]) - is_repair) * gap
    axes.fill_between(times, bottom, top, where=rebuilt.tolist(), fc=PALE_BLUE)
    if np.isnan(lines[0]).all():
        axes.text(times.mean(), 0, "Not recorded", color=GREY, ha="center", va="center")
    _name_rows(axes, names, -gap * np.arange(len(names)))
    axes.set_xlim(times[0], times[-1])
    axes.set_ylim((0.2 - len(names)) * gap, 0.8 * gap)
    _name_times(axes, clock, f" Rows are {gap:g} µV apart.")


def _decibels(axes: Axes, stretches: list[np.ndarray], sfreq: float) -> tuple[np.ndarray, ...]:
    """Set up the axes of a spectrum. Return its hertz and each row's power, if it can be had."""
    if not stretches:
        axes.set_axis_off()
        axes.text(0.5, 0.5, "No stretch is long enough\nfor a spectrum.", color=GREY, ha="center")
        return ()
    lengths = [stretch.shape[1] for stretch in stretches]
    size = max(2, min(round(2 * sfreq), max(lengths), sum(lengths) // 5))  # several, to average
    spectra = [
        scipy.signal.welch(stretch, sfreq, nperseg=min(size, stretch.shape[1]), nfft=size)
        for stretch in stretches
    ]
    hertz, power = spectra[0][0], np.ma.masked_invalid([power for _, power in spectra]).mean(axis=0)
    kept = (hertz > 0) & (hertz <= TOP_HZ)
    axes.set(xlabel="Hz", ylabel="dB (µV²/Hz)", xlim=(0, min(TOP_HZ, sfreq / 2)))
    return hertz[kept], (10 * np.ma.log10(power[:, kept])).filled(np.nan).clip(FLOOR_DB)


def _spectra(axes: Axes, case: Case, sfreq: float) -> None:
    if not (spectrum := _decibels(axes, case.stretches, sfreq)):
        return
    hertz, decibels = spectrum
    axes.plot(hertz, decibels[2:].T, color=GREY, alpha=0.7)
    axes.plot(hertz, decibels[0], color=RED, lw=0.9)
    if isinstance(case.cells, Rebuilt):
        axes.plot(hertz, decibels[1], color=BLUE, lw=1.3)
        # The true channel's, if the repair has the share of its power that is expected.
        shares = np.full(len(hertz), np.nan)
        for name, band in case.cells.bands.items():
            shares[(hertz >= BANDS[name][0]) & (hertz <= BANDS[name][1])] = band.expected_power
        expected = decibels[1] - 10 * np.log10(shares.clip(1e-3))
        axes.plot(hertz, expected, color=INK, lw=0.9, dashes=(2.5, 1.5))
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
