"""Copy an EDF or BDF record by record, and change only what a repair did."""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from pathlib import Path

import mne
import numpy as np

from nasion.recording import mne_private
from nasion.recording.formats.edf.annotations import Clock, Editor
from nasion.recording.formats.edf.header import Header
from nasion.recording.formats.edf.signals import RawEdf, Signals, at_stored_rates
from nasion.recording.formats.patching.patch import BLOCK_BYTES, Original, Patch, Remarks
from nasion.recording.formats.patching.scales import Scale, range_remarks, ranges_to_change
from nasion.recording.lazy import Cells
from nasion.recording.timeline import Inst

# In the reserved field of a signal, where no annotation says that it was rebuilt.
WHOLE, IN_PART = "nasion:rebuilt", "nasion:in-part"
_FEWEST_STEPS = 4095  # a digital range of 12 bits or more is kept
_RANGE = ("physical_min", "physical_max", "digital_min", "digital_max")


@dataclass(eq=False, kw_only=True)
class OriginalEdf(Original):
    signals: Signals
    clock: Clock

    def remarks(self, patch: Patch) -> Remarks:
        old = self._scales()
        return range_remarks(patch, old, self._new_ranges(patch, old)[0])

    def write(self, patch: Patch, path: Path) -> None:
        header, old = self.signals.header, self._scales()
        new, fields = self._new_ranges(patch, old)
        length = patch.n_times // header.n_records
        added = patch.added if header.annotation_signals else ()
        sfreq = length / self.clock.record_seconds
        editor = Editor(header, self.clock, patch.names, sfreq, added, patch.removed)
        if editor.extra_bytes:
            last = header.annotation_signals[-1]
            fields["samples", last] = str(header.lengths[last] + editor.extra_bytes // header.width)
        annotated = {name for mark in added for name in mark.channels}
        fields |= _flags(header, patch, annotated)

        with header.path.open("rb") as source, path.open("wb") as target:
            target.write(header.with_fields(fields))
            for first, last in header.blocks():
                records = header.records(first, last)
                self._put_cells(records, first, patch, old, new)
                target.write(editor.edit(records, first).data)
            source.seek(len(header.content) + header.n_records * header.offsets[-1])
            target.writelines(iter(lambda: source.read(BLOCK_BYTES), b""))

    def at_rate_of(self, inst: Inst, channels: np.ndarray) -> Inst:
        if not len(channels):
            return inst
        length = int(self.signals.lengths[channels].max())
        return inst if length == self._length(inst) else self._raw(inst, self.signals, length)

    def without(self, inst: Inst, marked: np.ndarray) -> Inst:
        length = self._length(inst)
        slower = marked[self.signals.lengths[marked[:, 0]] != length]
        return self._raw(inst, self.signals.hiding(slower, length), length) if len(slower) else inst

    def repaired(self, inst: Inst, n_times: int, cells: Cells, n_added: int) -> Inst | None:
        if (self.signals.lengths == self._length(inst)).all():
            return None
        signals = self.signals.repaired(cells, n_times // self.signals.header.n_records, n_added)
        return self._raw(inst, signals, self._length(inst), n_added)

    def _length(self, inst: Inst) -> int:
        return int(inst.n_times) // self.signals.header.n_records

    def _raw(self, inst: Inst, signals: Signals, length: int, n_added: int = 0) -> RawEdf:
        """Like `inst`. Of added channels it has the samples, and stand-ins for their names."""
        names = [*inst.ch_names, *(f"\0{number}" for number in range(n_added))]
        kinds = [*inst.get_channel_types(), *["eeg"] * n_added]
        info = mne.create_info(names, inst.info["sfreq"] * length / self._length(inst), kinds)
        raw = RawEdf(info, signals, length)
        mne_private.take_after(raw, inst)
        return raw

    def _put_cells(
        self, records: np.ndarray, first: int, patch: Patch, old: list[Scale], new: list[Scale]
    ) -> None:
        header, lengths = self.signals.header, self.signals.lengths
        last, length = first + len(records), patch.n_times // header.n_records

        def stored(channel: int) -> np.ndarray:
            own = records[:, header.bytes_of(header.channels[channel])]
            # Into the high bytes of 32 bits, from where the shift brings the sign along.
            content = np.zeros((own.size // header.width, 4), np.uint8)
            content[:, 4 - header.width :] = own.reshape(-1, header.width)
            return content.view("<i4").ravel() >> 8 * (4 - header.width)

        changed = {
            channel: new[channel].encode(old[channel].decode(stored(channel))).astype("<i4")
            for channel in patch.whole
            if new[channel] != old[channel]
        }
        cells = patch.cells(first * length, last * length)
        for channel, at, volts in at_stored_rates(cells, length, lengths):
            if channel not in changed:
                changed[channel] = stored(channel)
            at -= first * lengths[channel]
            changed[channel][at : at + len(volts)] = new[channel].encode(volts)
        for channel, values in changed.items():
            own = records[:, header.bytes_of(header.channels[channel])]
            content = values.view(np.uint8).reshape(len(records), -1, 4)
            for byte in range(header.width):
                own[:, byte :: header.width] = content[..., byte]

    def _scales(self) -> list[Scale]:
        header = self.signals.header
        most = 2 ** (8 * header.width - 1) - 1
        texts = [header.texts("digital_min"), header.texts("digital_max")]
        limits = np.strings.replace(texts, ",", ".").astype(float).T[header.channels]
        return [
            Scale(step * gain, offset * gain, *map(int, np.sort(own).clip(-most - 1, most)))
            for (step, offset, gain), own in zip(self.signals.calibration, limits, strict=True)
        ]

    def _new_ranges(
        self, patch: Patch, old: list[Scale]
    ) -> tuple[list[Scale], dict[tuple[str, int], str]]:
        """Each channel's scale, and the fields of the header that change for it."""
        header, new, fields = self.signals.header, list(old), {}
        for channel, (low, high) in ranges_to_change(patch, old).items():
            gain = self.signals.calibration[channel, 2]
            least, most = old[channel][2:]
            if most - least < _FEWEST_STEPS:
                most = 2 ** (8 * header.width - 1) - 1
                least = -most - 1
            bottom = _in_eight_characters(low / gain, ROUND_FLOOR)
            above = max(high / gain, math.nextafter(float(bottom), math.inf))
            top = _in_eight_characters(above, ROUND_CEILING)
            step = (float(top) - float(bottom)) / (most - least)
            new[channel] = Scale(step * gain, (float(bottom) - least * step) * gain, least, most)
            for name, text in zip(_RANGE, (bottom, top, least, most), strict=True):
                fields[name, header.channels[channel]] = str(text)
        return new, fields


def _flags(header: Header, patch: Patch, annotated: set[str]) -> dict[tuple[str, int], str]:
    """The reserved fields that say which channels were rebuilt, where they have room."""
    reserved, fields = header.texts("reserved"), {}
    for channel in {*patch.whole, *patch.in_part} if patch.note else ():
        signal, flag = header.channels[channel], WHOLE if channel in patch.whole else IN_PART
        place, text = header.place("reserved", signal), f"{reserved[signal]} {flag}".strip()
        said = patch.names[channel] in annotated or flag in reserved[signal]
        if not said and len(text) <= place.stop - place.start:
            fields["reserved", signal] = text
    return fields


def _in_eight_characters(value: float, rounding: str) -> str:
    for decimals in range(6, -1, -1):
        text = f"{Decimal(value).quantize(Decimal(10) ** -decimals, rounding):f}"
        if len(text) <= 8:
            return text
    raise ValueError(f"{value:g} does not fit the header")
