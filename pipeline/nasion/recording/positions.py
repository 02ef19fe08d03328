"""Decide which channels are scalp EEG and where they sit, and write that into an `Info`."""

import re
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import mne
import numpy as np
from mne.io.constants import FIFF
from scipy.linalg import orthogonal_procrustes

from nasion.errors import InputError, suggest
from nasion.options import GivenMontage
from nasion.recording import caps, mne_private, names, pairs, provenance
from nasion.recording.caps import Cap, is_position
from nasion.recording.names import TEMPLATE, listing, site, standard_sites
from nasion.recording.pairs import UNNAMED_REFERENCE

#: The fewest electrodes that span a surface.
MIN_GOOD = 3
#: Positions agree with their names if they correlate so well with the template's. A swap of axes or
#: a mirror gives 0.5 at most.
LEAST_AGREEMENT = 0.8
#: A fitted centre of the head is used only if it lies within this many metres of the template's,
MAX_CENTRE_SHIFT_M = 0.08
#: and no electrode is nearer to it than this.
MIN_RADIUS_M = 0.02
#: Electrodes whose spread across their best plane is below this, in metres, lie in that plane.
PLANE_THICKNESS_M = 0.01
#: Positions that agree to so many decimals of a metre are one place.
SAME_PLACE_DECIMALS = 4

_TEMPLATE_CENTRE = np.array([0.0, 0.015, 0.045])  # metres, head frame
_TEMPLATES = (TEMPLATE, "fsaverage_1005", "spherical_1005")
_NUMBERED = re.compile(r"[a-i]\d+")


@dataclass
class Electrodes:
    """The electrodes of a recording. `info` is a copy of its header that holds their positions."""

    info: mne.Info
    placed: dict[str, np.ndarray] = field(default_factory=dict)  # scalp EEG, in metres
    passed_through: dict[str, str] = field(default_factory=dict)  # each name's reason
    origin: np.ndarray = field(default_factory=_TEMPLATE_CENTRE.copy)  # the head's centre
    cap: Cap | None = None  # the one that `montage` named
    # Unless all channels share one reference: each one's two sites, and each site's name and place.
    pairs: dict[str, tuple[str, str]] = field(default_factory=dict)
    sites: dict[str, tuple[str, np.ndarray]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_layout(
    info: mne.Info, montage: str | GivenMontage | None, montage_file: Path | None
) -> Electrodes:
    """Take positions from `montage`, else from the file, else from the template by name."""
    layout = Electrodes(info.copy())
    if points := layout.info["dig"]:
        # EEGLAB's unplaced channels arrive as NaN points, which would break the head's fit.
        points[:] = [point for point in points if np.isfinite(point["r"]).all()]
    eeg = _scalp_channels(layout)
    if montage:
        layout.cap = caps.load(montage, montage_file, eeg)
        named = provenance.digest([montage_file]) if montage_file else montage
        layout.notes.append(f"Positions are from the montage {named}.")
    if not (_is_numbered_cap(eeg) or pairs.has_one_reference(eeg, standard_sites())):
        return _place_pairs(layout, eeg)

    derived = FIFF.FIFFV_COIL_EEG_BIPOLAR
    bipolar = [ch["ch_name"] for ch in layout.info["chs"] if ch["coil_type"] == derived]
    bipolar += pairs.bipolar(eeg, standard_sites())
    layout.passed_through |= {name: "is bipolar" for name in eeg if name in bipolar}
    eeg, bipolar = [x for x in eeg if x not in bipolar], [x for x in eeg if x in bipolar]
    own = {ch["ch_name"]: ch["loc"][:3] for ch in layout.info["chs"] if ch["ch_name"] in eeg}
    own = {name: xyz for name, xyz in own.items() if is_position(xyz)}
    if layout.cap:
        _use_cap(layout, layout.cap, eeg)
    elif len({tuple(xyz) for xyz in own.values()}) >= MIN_GOOD:
        _use_own(layout, own, eeg)
    elif not _is_numbered_cap(eeg):
        _use_cap(layout, caps.built_in(TEMPLATE), eeg)
        layout.notes.append(f"Positions are from the template {TEMPLATE}, by channel name.")
    if len(layout.placed) < MIN_GOOD:
        raise InputError(_why_unplaced(layout, eeg, bipolar, montage))
    layout.placed = {name: layout.placed[name] for name in eeg if name in layout.placed}
    layout.passed_through |= {name: "has no position" for name in eeg if name not in layout.placed}
    layout.origin = _fit_origin(layout)
    if not _agree_with_names(layout.placed):
        layout.warnings.append(
            "The positions do not lie where their names say. Check that x points to the right "
            "ear, y to the nose and z up, or set montage."
        )
    return layout


def _place_pairs(layout: Electrodes, eeg: list[str]) -> Electrodes:
    """Place the electrodes by their names. A pair has no one position, so the header gets none."""
    template = caps.built_in(TEMPLATE)
    placed = template.place(list(standard_sites().values()))
    layout.origin = _sphere_centre(np.array(list(placed.values())))
    placed |= (layout.cap.positions if layout.cap else {}) | {UNNAMED_REFERENCE: layout.origin}
    own = names.old_names_in(eeg)  # so that findings say T3, where the file has no T7
    layout.sites = {site(x): (own.get(site(x), x), xyz) for x, xyz in placed.items()}
    layout.pairs = pairs.pairs_among(eeg, layout.sites)
    layout.passed_through |= {name: "has no position" for name in eeg if name not in layout.pairs}
    if len(layout.pairs) < MIN_GOOD:
        raise InputError(_too_few(list(layout.pairs) or eeg))
    layout.placed = {name: layout.sites[first][1] for name, (first, _) in layout.pairs.items()}
    source = "" if layout.cap else f", with positions from the template {TEMPLATE}"
    layout.notes.append(f"By their names, the channels are pairs of electrodes{source}.")
    return layout


def add_electrodes(layout: Electrodes, wanted: list[str]) -> list[str]:
    """Place the electrodes of `add_channels` that were not recorded, and return their names."""
    added: list[str] = []
    for item in wanted:
        if montage := caps.built_in_name(item):
            cap = caps.built_in(montage)
            spellings = [_known_sites(layout).get(site(name), name) for name in cap.positions]
        else:
            cap, spellings = None, [spelling_of(layout, item, "add_channels")]
        present = {identity(layout, x) for x in layout.info.ch_names if x in layout.placed}
        present |= {(site(x), "") for x in layout.passed_through if site(x) == names.fold(x)}
        new = [name for name in dict.fromkeys(spellings) if identity(layout, name) not in present]
        add_missing(layout, new, cap)
        added += new
    return added


def identity(layout: Electrodes, name: str) -> tuple[str, str]:
    """What two names of one channel share. A common reference is no part of that."""
    first, second = names.site_and_reference(name)
    return first, second if second in layout.sites else ""


def spelling_of(layout: Electrodes, name: str, option: str) -> str:
    """The standard spelling of a channel that can be added, or an InputError."""
    known, (first, second) = _known_sites(layout), names.site_and_reference(name)
    if first not in known:
        hint = suggest(name, [*known.values(), *mne.channels.get_builtin_montages()])
        raise InputError(f"{option}: {name!r:.80} is no standard electrode.{hint}")
    if second not in known:
        return known[first]
    if not layout.pairs:
        raise InputError(
            f"{option}: {name} is a pair of electrodes, and this recording has one reference. "
            "Name the electrodes, and take their difference afterwards."
        )
    return f"{known[first]}-{known[second]}"


def add_missing(layout: Electrodes, new: list[str], cap: Cap | None) -> None:
    """Append channels to the header, with positions from `cap` or from the template."""
    cap = cap or caps.built_in(TEMPLATE)
    _append_channels(layout.info, new)
    if layout.pairs:
        layout.sites = {site(x): (x, xyz) for x, xyz in cap.positions.items()} | layout.sites
        layout.pairs |= {name: identity(layout, name) for name in new}
        layout.placed |= {name: layout.sites[site(name)][1] for name in new}
        _set_positions(layout, {x: layout.placed[x] for x in new if not layout.pairs[x][1]})
        return
    is_same_cap = layout.cap and numbered_alike(list(layout.cap.positions), list(cap.positions))
    exact = layout.cap.place(new) if layout.cap and is_same_cap else {}
    found = _estimate(layout, [name for name in new if name not in exact], cap) | exact
    _set_positions(layout, {name: found[name] for name in new})


def numbered_alike(some: list[str], others: list[str]) -> bool:
    """Whether a name that is in both lists means the same place: see `_is_numbered_cap`."""
    return _is_numbered_cap(some) == _is_numbered_cap(others)


def require_one_head(placed: list[str], positions: np.ndarray) -> None:
    """Refuse one cap twice over, as when two people are recorded into one file."""
    _, firsts = np.unique(positions.round(SAME_PLACE_DECIMALS), axis=0, return_index=True)
    repeats = [name for row, name in enumerate(placed) if row not in firsts]
    if len(repeats) >= max(MIN_GOOD, len(firsts) / 2):
        raise InputError(
            f"{len(repeats)} electrodes are there twice ({listing(repeats, 3)}), as if two heads "
            "shared the file, and one must not repair the other. Repair each by itself: exclude "
            "the other's channels."
        )


def _known_sites(layout: Electrodes) -> dict[str, str]:
    own_cap = layout.cap.positions if layout.cap else {}
    return standard_sites() | {site(name): name for name in own_cap}


def _scalp_channels(layout: Electrodes) -> list[str]:
    """Return the EEG channels. All others pass through."""
    kinds = dict(zip(layout.info.ch_names, layout.info.get_channel_types(), strict=True))
    for name, kind in kinds.items():
        if kind != "eeg":
            layout.passed_through[name] = f"is of type {kind}"
        elif names.is_not_eeg(name):
            layout.passed_through[name] = "is not EEG, by its name"
    eeg = [name for name in kinds if name not in layout.passed_through]
    if not eeg:
        raise InputError(
            f"The recording has no scalp EEG, only {listing(kinds, 3)} "
            f"({', '.join(sorted(set(kinds.values())))}). If some are scalp EEG, set their type."
        )
    return eeg


def _is_numbered_cap(eeg: list[str]) -> bool:
    """Whether the names count electrodes: BioSemi's A1, C3 and F4 are not the 10-20 system's."""
    sites = [site(name) for name in eeg]
    numbers = sum(bool(_NUMBERED.fullmatch(s)) and s not in standard_sites() for s in sites)
    return numbers > sum(not _NUMBERED.fullmatch(s) and s in standard_sites() for s in sites)


def _agree_with_names(placed: dict[str, np.ndarray]) -> bool:
    expected = caps.built_in(TEMPLATE).place(list(placed))
    if len(expected) <= MIN_GOOD or _is_numbered_cap(list(placed)):
        return True
    both = np.array([list(expected.values()), [placed[name] for name in expected]])
    ours, theirs = (both - both.mean(axis=1, keepdims=True)).reshape(2, -1)
    return bool(ours @ theirs > LEAST_AGREEMENT * np.linalg.norm(ours) * np.linalg.norm(theirs))


def _use_cap(layout: Electrodes, cap: Cap, eeg: list[str]) -> None:
    for channel in layout.info["chs"]:
        if channel["kind"] == FIFF.FIFFV_EEG_CH:
            channel["loc"][:] = np.nan
    with mne_private.unlocked(layout.info):
        layout.info["dig"] = deepcopy(cap.landmarks)
    _set_positions(layout, cap.place(eeg))
    if cap.unit:
        layout.warnings.append(f"The montage's positions were {cap.unit}; scaled to a head.")


def _use_own(layout: Electrodes, own: dict[str, np.ndarray], eeg: list[str]) -> None:
    """Use the file's positions, and complete them from the template."""
    factor, unit = caps.to_metres(np.array(list(own.values())))
    layout.placed = {name: xyz * factor for name, xyz in own.items()}
    if unit:
        layout.warnings.append(f"The file's positions were {unit}; scaled to a head, in metres.")
        for channel in layout.info["chs"]:
            if channel["kind"] == FIFF.FIFFV_EEG_CH:
                channel["loc"][:6] *= factor
        points = layout.info["dig"] or []
        if points and caps.to_metres(np.array([point["r"] for point in points]))[1]:
            for point in points:
                point["r"] = point["r"] * factor
    layout.origin = _fit_origin(layout)
    missing = [name for name in eeg if name not in own and site(name) in standard_sites()]
    if missing and not _is_numbered_cap(eeg):
        _set_positions(layout, _estimate(layout, missing, caps.built_in(TEMPLATE)))
        layout.notes.append(
            f"Positions of {listing(missing)} are from a template, fitted to the file's own."
        )


def _estimate(layout: Electrodes, wanted: list[str], cap: Cap) -> dict[str, np.ndarray]:
    """Carry a cap's positions over to this head, by the electrodes that the two share."""
    if not wanted:
        return {}
    templates = [cap, *(caps.built_in(name) for name in _TEMPLATES)]
    anchors = list(layout.placed)
    numbered = _is_numbered_cap(anchors)
    templates = [one for one in templates if _is_numbered_cap(list(one.positions)) == numbered]
    fits = []
    for one in templates:
        shared, targets = one.place(anchors), one.place(wanted)
        if len(shared) >= MIN_GOOD and len(targets) == len(wanted):
            source = np.array(list(shared.values()))
            goal = np.array([layout.placed[name] for name in shared])
            fits.append(_procrustes(source, goal, np.array(list(targets.values()))))
    if fits:
        return dict(zip(wanted, min(fits, key=lambda fit: round(fit[0], 6))[1], strict=True))
    # No names in common. Both frames hang on the ears and the nose, so directions carry over.
    centre = _sphere_centre(np.array(list(cap.positions.values())))
    rays = np.array(list(cap.place(wanted).values())) - centre
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    own = np.array(list(layout.placed.values())) - layout.origin
    radii = np.linalg.norm(own, axis=1)
    nearest = np.argsort(-rays @ (own / radii[:, None]).T, axis=1)[:, :MIN_GOOD]
    points = layout.origin + rays * radii[nearest].mean(axis=1, keepdims=True)
    return dict(zip(wanted, points, strict=True))


def _procrustes(
    source: np.ndarray, goal: np.ndarray, points: np.ndarray
) -> tuple[float, np.ndarray]:
    """Turn, scale and shift `source` onto `goal`, both [n, 3], with the least squared error.

    Return the mean distance that remains, in metres, and `points` moved in the same way.
    """
    start, end = source - source.mean(axis=0), goal - goal.mean(axis=0)
    if np.linalg.svd(start, compute_uv=False)[-1] < PLANE_THICKNESS_M:
        # Anchors in one plane, such as a midline, would fit a mirrored head as well.
        turn = np.eye(3)
    else:
        turn, size = orthogonal_procrustes(start, end)
        turn *= size / (start**2).sum()
    misfit = float(np.linalg.norm(start @ turn - end, axis=1).mean())
    return misfit, (points - source.mean(axis=0)) @ turn + goal.mean(axis=0)


def _sphere_centre(points: np.ndarray) -> np.ndarray:
    """The least-squares c in |p|² = 2 p·c + (r² − |c|²), which is linear in c."""
    design = np.column_stack([2 * points, np.ones(len(points))])
    return np.linalg.lstsq(design, (points**2).sum(axis=1))[0][:3]


def _fit_origin(layout: Electrodes) -> np.ndarray:
    """MNE's default centre, unless the electrodes are too few to give a sensible one."""
    points = np.array(list(layout.placed.values()))
    try:
        centre = mne.bem.fit_sphere_to_headshape(layout.info)[1]
    except (RuntimeError, ValueError):
        centre = _sphere_centre(points)
    radii = np.linalg.norm(points - centre, axis=1)
    shift = np.linalg.norm(centre - _TEMPLATE_CENTRE)
    sensible = shift < MAX_CENTRE_SHIFT_M and radii.min() > MIN_RADIUS_M
    return np.array(centre if sensible else _TEMPLATE_CENTRE, float)


def _append_channels(info: mne.Info, new: list[str]) -> None:
    with mne_private.unlocked(info):
        for channel in mne.create_info(new, info["sfreq"], "eeg")["chs"]:
            number = len(info["chs"]) + 1
            info["chs"].append(channel | {"scanno": number, "logno": number})


def _set_positions(layout: Electrodes, positions: dict[str, np.ndarray]) -> None:
    """Put positions into the channels of the header, and among its digitised points."""
    points = list(layout.info["dig"] or [])
    for number, channel in enumerate(layout.info["chs"], 1):
        if (xyz := positions.get(channel["ch_name"])) is not None:
            channel["loc"][:6] = [*xyz, 0, 0, 0]
            channel["coord_frame"] = FIFF.FIFFV_COORD_HEAD
            (point,) = mne.channels.make_dig_montage(hsp=np.array([xyz]), coord_frame="head").dig
            point.update(kind=FIFF.FIFFV_POINT_EEG, ident=number)
            points.append(point)
    if positions:
        with mne_private.unlocked(layout.info):
            layout.info["dig"] = points
    layout.placed |= positions


def _too_few(eeg: list[str]) -> str:
    return f"A repair needs at least {MIN_GOOD} good EEG channels; this has only {listing(eeg)}."


def _why_unplaced(
    layout: Electrodes, eeg: list[str], bipolar: list[str], montage: str | GivenMontage | None
) -> str:
    if len(bipolar) > len(layout.placed):
        return (
            f"The channels are bipolar ({listing(bipolar, 3)}), and their names do not tell their "
            "electrodes. Name each by its two, as in Fp1-F7."
        )
    if len(eeg) < MIN_GOOD:
        return _too_few(eeg)
    unplaced = listing([name for name in eeg if name not in layout.placed], 4)
    problem = (
        f"The montage {Path(str(montage)).name} has no position for {unplaced}."
        if montage
        else f"The file has no positions for {unplaced}, and their names do not tell the cap."
    )
    fitting = caps.candidates(eeg)
    worn = f"the cap that was worn (by the names: {', '.join(fitting)}) or to " if fitting else ""
    return f"{problem} Set montage to {worn}a positions file with columns name, x, y, z."
