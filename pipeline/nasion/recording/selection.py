"""The option `channels`: give every recording the same channels, names and order."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import mne

from nasion.errors import InputError
from nasion.options import GivenMontage
from nasion.recording import caps, mne_private, positions
from nasion.recording.names import fold, is_not_eeg, listing, reference_of, site, type_by_name
from nasion.recording.positions import Electrodes
from nasion.recording.timeline import Inst
from nasion.recording.units import VOLTAGE_TYPES


class Selection(NamedTuple):
    order: list[str]  # the output's channels
    added: list[str]  # those of them that were not recorded
    renamed: dict[str, str]  # by their recorded names, the channels that get another


def select_channels(layout: Electrodes, wanted: str | GivenMontage, file: Path | None) -> Selection:
    """Find each wanted channel in the recording, and add to `layout` those that are missing.

    An added channel whose name is taken has a stand-in name in `layout`, which `renamed` resolves.
    """
    recorded, cap = list(layout.info.ch_names), None
    if isinstance(wanted, GivenMontage) or file or caps.built_in_name(wanted):
        cap = caps.load(wanted, file, [])
        names = list(cap.positions)
    else:
        names = [name.strip() for name in wanted.split(",") if name.strip()]
    sources = {name: _source_of(layout, name, names) for name in names}
    missing = [name for name in names if sources[name] is None]
    for name in [] if cap else missing:
        positions.spelling_of(layout, name, "channels")
    if len({sources[name] or positions.identity(layout, name) for name in names}) < len(names):
        raise InputError(f"channels: {listing(names)} name one channel twice. Name each once.")

    renamed = {source: name for name, source in sources.items() if source}
    renamed |= {x: f"{x} (recorded)" for x in recorded if x in names and x not in renamed}
    stand_ins = {name: f"{name} " if name in recorded else name for name in missing}
    positions.add_missing(layout, list(stand_ins.values()), cap)
    renamed |= {stand_in: name for name, stand_in in stand_ins.items()}
    kinds = dict(zip(layout.info.ch_names, layout.info.get_channel_types(), strict=True))
    others = [x for x in recorded if x not in renamed and (kinds[x] != "eeg" or is_not_eeg(x))]
    if unknown := [x for x in layout.passed_through if x not in [*others, *sources.values()]]:
        layout.notes.append(
            f"{listing(unknown)}: taken for EEG, and so not in the output. Name in channels any "
            "that you want to keep."
        )
    renamed = {old: new for old, new in renamed.items() if old != new}
    return Selection([*names, *others], list(stand_ins.values()), renamed)


def _source_of(layout: Electrodes, name: str, wanted: list[str]) -> str | None:
    """The recorded channel that a wanted name stands for, if there is one."""
    # BioSemi's C3 is not the 10-20 system's.
    same_cap = layout.pairs or positions.numbered_alike(list(layout.placed), wanted)
    placed = list(layout.placed) if same_cap else []
    # A name that tells its reference must be true: C3-Ref never becomes C3-P3.
    identity = reference_of if reference_of(name) else partial(positions.identity, layout)
    alike = [x for x in placed if site(x) == site(name) and identity(x) == identity(name)]
    spelt_so = [x for x in [*alike, *layout.passed_through] if fold(x) == fold(name)]
    return next(iter([*spelt_so, *alike]), None)


def types_of_others(info: mne.Info) -> dict[str, str]:
    """Types for the channels that are EEG only because MNE calls all of an EDF's so.

    With these, picking the EEG gives the wanted channels alone. Each type keeps the unit, volts.
    """
    kinds = zip(info.ch_names, info.get_channel_types(), strict=True)
    fixed = {name for one in info["projs"] for name in one["data"]["col_names"]}  # MNE's rule
    told = {name: type_by_name(name) for name, kind in kinds if kind == "eeg" and name not in fixed}
    return {name: kind if kind in VOLTAGE_TYPES else "bio" for name, kind in told.items() if kind}


def with_names(inst: Inst, renamed: dict[str, str]) -> Inst:
    """Return a copy in which channels have other names, in its annotations too."""
    return mne_private.copy_of(inst).rename_channels(_among(inst.info, renamed))


def header_with_names(info: mne.Info, renamed: dict[str, str]) -> mne.Info:
    mne.rename_channels(info := info.copy(), _among(info, renamed))
    return info


def _among(info: mne.Info, renamed: dict[str, str]) -> dict[str, str]:
    return {old: new for old, new in renamed.items() if old in info.ch_names}
