"""Named electrode positions in the head frame: MNE's built-in caps, or a user's file."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import mne
import numpy as np

from nasion.atomic import staging
from nasion.errors import InputError, suggest
from nasion.options import GivenMontage
from nasion.recording import tables
from nasion.recording.formats import fif
from nasion.recording.names import HEAD_RADIUS, Index, fold, listing, site
from nasion.recording.quiet import quiet, refusing
from nasion.recording.text import read_text

#: A head's radius in metres: from a newborn's to an adult's, seen from an origin off centre.
HEAD_RADII_M = 0.04, 0.2
#: A point farther than this from the electrodes' median, in metres, is a typing error.
OFF_THE_HEAD_M = 0.3
#: A cap is suggested only if the recording has at least this share of its electrodes.
LEAST_SHARE_OF_CAP = 0.75
#: It must also place at least this share of the channels that the best-fitting cap places.
LEAST_SHARE_OF_BEST = 0.9

_LANDMARKS = {
    "nasion": ("nasion", "nas", "nz", "fidnz"),
    "lpa": ("lpa", "fidt9"),
    "rpa": ("rpa", "fidt10"),
}
_STAND_INS = {"cb1": "POO7", "cb2": "POO8"}  # Neuroscan's, where MNE's aliases put them
_BIOSEMI_BY_NAME = ("biosemi16", "biosemi32", "biosemi64")


@dataclass(frozen=True)
class Cap:
    positions: dict[str, np.ndarray]  # by name, in metres
    landmarks: list[dict]  # MNE's digitised fiducials
    unit: str | None = None  # what the positions were scaled from

    @classmethod
    def from_montage(cls, montage: mne.channels.DigMontage, unit: str | None = None) -> "Cap":
        head = mne.channels.transform_to_head(montage)
        cardinal = mne.io.constants.FIFF.FIFFV_POINT_CARDINAL
        landmarks = [point for point in head.dig if point["kind"] == cardinal]
        return cls(dict(head.get_positions()["ch_pos"]), landmarks, unit)

    @cached_property
    def _index(self) -> Index:
        return Index(self.positions)

    def place(self, names: list[str]) -> dict[str, np.ndarray]:
        """The positions of those channels whose electrodes the cap has, in any spelling."""
        found = {name: self._index.matches(name) for name in names}
        for name in names:
            if not found[name] and site(name) in _STAND_INS:
                found[name] = self._index.matches(_STAND_INS[site(name)])
        return {name: self.positions[match[0]] for name, match in found.items() if match}


def is_position(xyz: np.ndarray) -> bool:
    """MNE writes zeros or NaN for a channel that has none."""
    return bool(np.isfinite(xyz).all() and xyz.any())


def to_metres(points: np.ndarray) -> tuple[float, str | None]:
    """The factor that makes a head of these points, and the unit that they were in."""
    radius = float(np.median(np.linalg.norm(points, axis=1)))
    for factor, unit in ((1.0, None), (1e-2, "in centimetres"), (1e-3, "in millimetres")):
        if HEAD_RADII_M[0] <= radius * factor <= HEAD_RADII_M[1]:
            return factor, unit
    return HEAD_RADIUS / radius, f"on a sphere of radius {radius:.3g}"


def built_in_name(name: str) -> str | None:
    """MNE's spelling of a built-in montage's name, or None if it is no such name."""
    known = {fold(known): known for known in mne.channels.get_builtin_montages()}
    # MNE's earlier names of its templates.
    return known.get(fold(name).replace("standard_", "colin27_"))


@cache
def built_in(name: str) -> Cap:
    with quiet():
        return Cap.from_montage(mne.channels.make_standard_montage(name))


def built_in_for(name: str, channels: list[str]) -> Cap:
    """MNE names BioSemi's small caps by site; the amplifier writes A1 to B32, in that order."""
    cap = built_in(name)
    if name not in _BIOSEMI_BY_NAME or "a3" not in map(site, channels):
        return cap
    labels = (f"{'AB'[k // 32]}{k % 32 + 1}" for k in range(len(cap.positions)))
    return Cap(dict(zip(labels, cap.positions.values(), strict=True)), cap.landmarks)


def candidates(channels: list[str]) -> list[str]:
    """The built-in caps that place most of these channels and are mostly there, smallest first."""
    caps = {name: built_in_for(name, channels) for name in mne.channels.get_builtin_montages()}
    placed = {name: len(cap.place(channels)) for name, cap in caps.items()}
    sizes = {name: len(cap.positions) for name, cap in caps.items()}
    enough = max(LEAST_SHARE_OF_BEST * max(placed.values()), len(channels) / 2)
    fitting = [x for x in caps if placed[x] >= max(enough, LEAST_SHARE_OF_CAP * sizes[x])]
    return sorted(fitting, key=sizes.__getitem__)


def load(montage: str | GivenMontage, path: Path | None, channels: list[str]) -> Cap:
    """The cap that the `montage` option names; `path` is the file of that name, if any."""
    if isinstance(montage, GivenMontage):
        with refusing("The montage cannot be used", "Check that it has EEG positions."):
            return _from_montage(montage.positions)
    if name := built_in_name(montage):
        cap = built_in_for(name, channels)
        _require_same_numbering(cap, name, channels)
        return cap
    if path is None:
        hint = suggest(Path(montage).name, mne.channels.get_builtin_montages())
        raise InputError(
            f"montage: {montage!r:.200} is neither one of MNE's built-in montages nor a positions "
            f"file that came with the recording.{hint}"
        )
    with refusing(f"{path.name} cannot be read as positions", "Give a table of name, x, y, z."):
        return _read(path)


def _require_same_numbering(cap: Cap, name: str, channels: list[str]) -> None:
    """An amplifier's 'EEG 1' to 'EEG 8' count its inputs, and are not a cap's 'EEG001' onwards."""
    placed, own = list(cap.place(channels)), set(map(fold, cap.positions))
    only_alike = all(site(one).isdigit() and fold(one) not in own for one in placed)
    if placed and only_alike and len(placed) < LEAST_SHARE_OF_CAP * len(cap.positions):
        raise InputError(
            f"montage: {listing(placed, 3)} share only their numbers with {len(placed)} of the "
            f"{len(cap.positions)} electrodes of {name}. Set montage to a positions file with "
            "columns name, x, y, z."
        )


def _read(path: Path) -> Cap:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv") or (suffix == ".txt" and not _holds_angles(path)):
        return _from_points(_read_table(path))
    if suffix == ".fif":
        fif.inspect(path)
        return Cap.from_montage(mne.channels.read_dig_fif(path))
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path.name} is a workbook. Save its sheet as 'CSV UTF-8'.")
    if suffix == ".bvct":
        return Cap.from_montage(mne.channels.read_dig_captrak(path))
    measured = suffix in (".sfp", ".elc")
    with staging() as folder:
        if suffix != ".bvef":  # which is XML, and states its own encoding
            text, path = read_text(path), folder / f"positions{suffix}"
            path.write_text(text, "utf-8", newline="")
        size = None if measured else HEAD_RADIUS
        return _from_montage(mne.channels.read_custom_montage(path, head_size=size))


def _from_montage(montage: mne.channels.DigMontage) -> Cap:
    read = montage.get_positions()
    landmarks = {name: read[name] for name in _LANDMARKS if read[name] is not None}
    return _from_points({**read["ch_pos"], **landmarks})


def _holds_angles(path: Path) -> bool:
    return "theta" in map(fold, next(tables.rows(path))[1])


def _from_points(points: dict[str, np.ndarray]) -> Cap:
    """From points in any unit. If all three landmarks are among them, those set the frame."""
    points = {name: xyz for name, xyz in points.items() if is_position(xyz)}
    factor, unit = to_metres(np.array(list(points.values())))
    points = {name: xyz * factor for name, xyz in points.items()}
    centre = np.median(list(points.values()), axis=0)
    if far := [n for n, xyz in points.items() if np.linalg.norm(xyz - centre) > OFF_THE_HEAD_M]:
        raise InputError(
            f"montage: {listing(far)} would lie far off the head. Check the unit and the decimal "
            "mark of those positions."
        )
    landmarks = {
        landmark: points.pop(name)
        for landmark, spellings in _LANDMARKS.items()
        for name in list(points)
        if fold(name) in spellings
    }
    if len(landmarks) < len(_LANDMARKS):
        return Cap.from_montage(mne.channels.make_dig_montage(points, coord_frame="head"), unit)
    return Cap.from_montage(mne.channels.make_dig_montage(points, **landmarks), unit)


def _read_table(path: Path) -> dict[str, np.ndarray]:
    """Columns name, x, y and z: under these headings in any order, or in this order without."""
    rows = list(tables.rows(path))
    used = sorted({k for _, cells in rows for k, cell in enumerate(cells) if cell})
    rows = [(line, [cells[k] for k in used if k < len(cells)]) for line, cells in rows]
    columns, width = [0, 1, 2, 3], 4
    for at, (_, cells) in enumerate(rows):
        headings = [re.split(r"[(\[_]", fold(cell))[0] for cell in cells]  # without a unit
        if len(set("xyz") & set(headings)) >= 2:
            rows, width = rows[at + 1 :], len(headings)
            if rows and sum(cell.strip("()[]") in ("m", "cm", "mm") for cell in rows[0][1]) == 3:
                del rows[0]  # a row of units, which the size of the head tells too
            columns = _columns(headings, [cells for _, cells in rows], path.name)
            break
    points: dict[str, np.ndarray] = {}
    numbers = tables.Numbers(path.name)
    for line, cells in rows:
        if len(cells) <= max(columns) or any(cells[width:]):
            raise InputError(
                f"Line {line} of {path.name} is not a name and three numbers. Give columns headed "
                "name, x, y, z; with decimal commas, separate them by semicolons."
            )
        name, *texts = (cells[column] for column in columns)
        if name in points and is_position(points[name]):
            raise InputError(f"{path.name} places {name!r} twice. Keep one of the two lines.")
        points[name] = np.array(numbers.parse(line, texts))
    if not any(map(is_position, points.values())):
        raise InputError(f"{path.name} holds no positions. Give columns headed name, x, y, z.")
    return points


def _columns(headings: list[str], rows: list[list[str]], file_name: str) -> list[int]:
    """The columns of the name, x, y and z. An unheaded name is in the first other column."""
    filled = {k for cells in rows for k, cell in enumerate(cells) if cell}
    for axis in "xyz":
        if axis not in headings:
            raise InputError(f"{file_name} has no column {axis}. Give name, x, y and z.")
        if filled and headings.index(axis) not in filled:
            raise InputError(f"In {file_name}, the column {axis} is empty. Fill it in.")
    axes = [headings.index(axis) for axis in "xyz"]
    named = [k for k, heading in enumerate(headings) if heading in ("name", "label", "labels")]
    others = [k for k in range(len(headings)) if k not in axes and k in filled]
    if rows and not others:
        raise InputError(f"{file_name} has no column name. Add the electrodes' names.")
    return [(named or others or [0])[0], *axes]
