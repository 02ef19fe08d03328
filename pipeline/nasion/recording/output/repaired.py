"""A repaired recording that can be written: by patching its own file, or else by converting it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nasion.atomic import Guard
from nasion.options import Options
from nasion.recording import mne_private
from nasion.recording.formats.patching.patch import Original, Patch, Unit
from nasion.recording.formats.table import format_of
from nasion.recording.opening import Recording
from nasion.recording.output import exporting, sidecars, writing
from nasion.recording.output.writing import REPLACING
from nasion.recording.quiet import quiet
from nasion.recording.sources import read_source
from nasion.recording.timeline import Inst, Timeline

SMALL = 2**25  # cells, which take 268 MB


@dataclass(frozen=True, eq=False)
class Writable:
    inst: Inst
    original: Original | None = None
    patch: Patch | None = None  # if the original can take the repair
    note: str = ""  # the provenance, for formats without a description
    repairs: Callable[[], bytes] = bytes  # makes the table

    @property
    def units(self) -> Mapping[str, Unit]:
        return exporting.units_of(self.inst, self.original.units if self.original else None)

    def own_copy(self) -> Inst:
        """For the caller to change."""
        with quiet():
            inst = mne_private.copy_of(self.inst)
            small = len(inst.ch_names) * Timeline(inst).n_times <= SMALL
            wanted = self.original and self.original.loaded_if_small
            return inst.load_data() if wanted and small else inst

    def save(self, path: Path, guard: Guard = REPLACING, *, table: bool = False) -> list[Path]:
        """Write in the format of the extension. Returns every file, the main one first.

        With `table`, a patched file gets the table of repairs beside it.
        """
        original, ending = self.original, writing.extension(path)
        if not (original and self.patch and ending in original.endings):
            return writing.save(self.inst, path, guard, units=self.units, note=self.note)
        with writing.drafting(path, guard) as draft:
            original.stamps.require_unchanged()
            original.write(self.patch, draft.main)
            original.stamps.require_unchanged()
            if ending in writing.FORMATS.values():
                draft.beside(sidecars.CHANNELS, sidecars.channels_table(self.inst, self.units))
            if table:
                draft.beside(sidecars.REPAIRS, self.repairs())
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
                assert file and file.original
                file.original.write(Patch(inst.ch_names, Timeline(inst).n_times), draft.main)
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
    original = recording.file.original if recording.file and not recording.n_added else None
    patched = original and writing.extension(path) in original.endings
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
