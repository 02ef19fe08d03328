"""A repaired recording that can be written: by patching its own file, or else by converting it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nasion.atomic import Guard
from nasion.options import Options
from nasion.recording import mne_private, provenance
from nasion.recording.formats import csv, fif
from nasion.recording.formats.patching import FilePatcher, Patch, Unit
from nasion.recording.formats.table import format_of
from nasion.recording.opening import Recording
from nasion.recording.output import exporting, sidecars, writing
from nasion.recording.output.writing import REPLACING
from nasion.recording.quiet import quiet
from nasion.recording.sources import read_source
from nasion.recording.timeline import Inst, Timeline

_READ_WITH_TABLE = (".edf", ".bdf", *csv.CSV.suffixes)


@dataclass(frozen=True, eq=False)
class Writable:
    inst: Inst
    patcher: FilePatcher | None = None
    patch: Patch | None = None  # if the patcher can take the repair
    note: str = ""  # the provenance, for formats without a description
    repairs: Callable[[], bytes] = bytes  # makes the table
    needing_table: Collection[str] = ()  # endings of files that cannot say what was rebuilt

    @property
    def units(self) -> Mapping[str, Unit]:
        return exporting.units_of(self.inst, self.patcher.units if self.patcher else None)

    def own_copy(self) -> Inst:
        """For the caller to change."""
        with quiet():
            return mne_private.copy_of(self.inst)

    def save(self, path: Path, guard: Guard = REPLACING, *, table: bool = False) -> list[Path]:
        """Write in the format of the extension. Returns every file, the main one first.

        The table of repairs goes beside a file that cannot say what was rebuilt, and with `table`
        beside any patched file.
        """
        patcher, ending = self.patcher, writing.extension(path)
        # A table that an earlier output left there would be read as this one's.
        has_table = ending in _READ_WITH_TABLE and len(provenance.with_repairs_table(path)) > 1
        patch = self.patch if patcher and ending in patcher.endings else None
        writing.check_target(path, guard, None if patch else self.inst)
        with writing.drafting(path, guard) as draft:
            if patcher and patch:
                patcher.stamps.require_unchanged()
                patcher.write(patch, draft.main)
                patcher.stamps.require_unchanged()
            elif ending in writing.FIF_ENDINGS:
                fif.write(self.inst, draft.main)
            else:
                exporting.export(self.inst, draft.main, self.units, self.note)
            if ending in writing.FORMATS.values() and ending != ".fif":
                draft.beside(sidecars.CHANNELS, sidecars.channels_table(self.inst, self.units))
            needs_table = has_table or ending in self.needing_table or (table and patch)
            if needs_table and (repairs := self.repairs()):
                draft.beside(sidecars.REPAIRS, repairs)
        return draft.published


@dataclass(frozen=True)
class Downloaded:
    """A repair that a server has written in the format wanted, though under another name."""

    files: list[Path]  # the main one first
    repairs: bytes  # the table, if the file is patched

    def save(self, path: Path, guard: Guard = REPLACING, *, table: bool) -> list[Path]:
        main, format = self.files[0], format_of(self.files[0])
        with writing.drafting(path, guard) as draft:
            if format and format.companions:  # which its header names
                inst, file = read_source(main, Options.parse({}))
                assert file and file.patcher
                file.patcher.write(Patch(inst.ch_names, Timeline(inst).n_times), draft.main)
            else:
                main.rename(draft.main)
            for other in self.files[1:]:
                if other.name.endswith(sidecars.CHANNELS):
                    draft.beside(sidecars.CHANNELS, other.read_bytes())
            if table and self.repairs:
                draft.beside(sidecars.REPAIRS, self.repairs)
        return draft.published


def check_output(recording: Recording, path: Path) -> None:
    """Refuse, before any work, a format that this recording's repair cannot be written in."""
    patcher = recording.file.patcher if recording.file and recording.keeps_channels else None
    patched = patcher and writing.extension(path) in patcher.endings
    writing.check_target(path, inst=None if patched else recording.inst)


def output_for(summary: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """What a summary says of the format of `path`. One of the first release says nothing."""
    format = writing.format_named_by(path)
    return next((one for one in summary.get("outputs", ()) if one["format"] == format), {})


def with_remarks(summary: dict[str, Any], path: Path) -> dict[str, Any]:
    """The summary, whose warnings and notes now speak of the format of `path` and of no other."""
    own, said = output_for(summary, path), {}
    for key in ("warnings", "notes"):
        others = {line for output in summary.get("outputs", ()) for line in output[key]}
        said[key] = [line for line in summary[key] if line not in others] + own.get(key, [])
    return summary | said
