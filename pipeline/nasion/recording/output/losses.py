"""The formats in which one recording can be written, and what each would lose of it."""

from collections.abc import Mapping
from contextlib import suppress

import mne
import numpy as np

from nasion import spans
from nasion.errors import InputError
from nasion.recording.formats import edf
from nasion.recording.formats.patching import Unit
from nasion.recording.formats.table import INPUT_FORMATS
from nasion.recording.names import listing
from nasion.recording.opening import Recording
from nasion.recording.output import exporting
from nasion.recording.output.repaired import Writable
from nasion.recording.output.writing import FORMATS, SAME
from nasion.recording.provenance import REJECTED
from nasion.recording.samples import BLOCK_SAMPLES, Samples
from nasion.recording.timeline import Inst
from nasion.summary import Output

_LABELS = {format.name: format.label for format in INPUT_FORMATS}
_BITS = {".edf": 16, ".bdf": 24}


def list_outputs(recording: Recording, repair: Writable, left: np.ndarray) -> list[Output]:
    """The first is what the format `same` gives. `left` are the marked spans that stay."""
    file, outputs, units = recording.file, {}, repair.units
    for format, ending in FORMATS.items():
        with suppress(InputError):
            if format != "fif":
                exporting.check(repair.inst, ending)
            notes = _conversion_notes(recording, repair.inst, format, units)
            outputs[format] = Output(format=format, label=_LABELS[format], notes=notes)
    integer_outputs = [outputs[format] for format in ("edf", "bdf") if format in outputs]
    if integer_outputs and (names := _not_finite(recording, left)):
        for output in integer_outputs:
            output.warnings.append(
                f"{output.label} cannot hold NaN or infinity, so such samples of {listing(names)} "
                "become 0. Write .fif or .set to keep them."
            )
    own = file.format.name if file else "fif"
    if file and repair.patcher and repair.patch:
        warnings, notes = repair.patcher.remarks(repair.patch)
        format, label = own if own in FORMATS else SAME, file.format.label
        rejects = any(one.description == REJECTED for one in repair.patch.added)
        if rejects and not (repair.patcher.holds_annotations or recording.epoch_length):
            warnings.append(
                f"This {label} file has no room for annotations, so only the table of repairs "
                "beside it says what is rejected. Write .fif to have that in the file."
            )
        outputs[own] = Output(
            format=format, label=label, patched=True, warnings=warnings, notes=notes
        )
    elif file and own not in outputs:
        added = " with other channels" if file.format.is_patched else ""
        said = f"nasion cannot write {file.format.label}{added}, so the format `same` is FIF."
        outputs["fif"].notes.insert(0, said)
    return [outputs.pop(own if own in outputs else "fif"), *outputs.values()]


def _not_finite(recording: Recording, left: np.ndarray) -> list[str]:
    """The channels whose output holds NaN or infinity: those passed through, or left in part."""
    inst, n_times = recording.samples.inst, recording.n_times
    if not inst.preload and inst.orig_format in ("short", "int"):
        return []
    left = left[left[:, 0] < len(recording.samples.picks)]
    left = np.column_stack([recording.samples.picks[left[:, 0]], left[:, 1:]])
    passed = [k for k, name in enumerate(inst.ch_names) if name in recording.passed]
    kept = spans.merge(left, spans.on_rows(passed, [(0, n_times)]))
    found: set[int] = set()
    step = BLOCK_SAMPLES // max(len(np.unique(kept[:, 0])), 1)
    for start in range(0, n_times, step):
        stop = min(start + step, n_times)
        within = spans.shift(spans.clip(kept, start, stop), -start)
        picks, within[:, 0] = np.unique(within[:, 0], return_inverse=True)
        missing = ~np.isfinite(Samples(inst, picks, 0, n_times).read(start, stop))
        found.update(picks[(missing & spans.to_mask(within, missing.shape)).any(axis=1)].tolist())
    return [inst.ch_names[channel] for channel in sorted(found)]


def _conversion_notes(
    recording: Recording, inst: Inst, format: str, units: Mapping[str, Unit]
) -> list[str]:
    file, ending = recording.file, FORMATS[format]
    lost = [*recording.patcher.particulars] if recording.patcher else []
    stated = recording.patcher.units if recording.patcher else {}
    named = [name for name, unit in (stated if ending == ".fif" else units).items() if unit.text]
    if named and ending in (".fif", ".set"):
        lost.append(f"the units of {listing(named)}")
    if ending == ".fif":
        return [f"As FIF, the recording loses {_joined(lost)}."] if lost else []
    lost = [_resolution(recording, ending), *lost, *_header_losses(recording.inst, inst, ending)]
    why = "the input is in another format"
    if file is None:
        why = "the input was a Raw or Epochs, which may differ from its file"
    elif file.format.name == format:
        why = "it has other channels"
    note = f"The {_LABELS[format]} file is converted, not patched, since {why}."
    if lost := [what for what in lost if what]:
        note += f" It loses {_joined(lost)}."
    if ending in _BITS and (padding := exporting.edf_padding(inst)):
        note += f" Its last record is padded by {padding / inst.info['sfreq']:.3g} s."
    if ending in _BITS and (sfreq := inst.info["sfreq"]) > 1 and not sfreq.is_integer():
        note += f" Its rate is {edf.exported_rate(sfreq):.10g} Hz, and events keep their samples."
    return [note]


def _resolution(recording: Recording, ending: str) -> str:
    if ending in _BITS:
        return f"resolution (each channel gets {_BITS[ending]} bits over its own range)"
    stored = getattr(recording.inst, "orig_format", None)
    from_edf = recording.file and recording.file.format.name == "edf"
    return "" if stored in ("single", "short") or from_edf else "resolution (it holds float32)"


def _header_losses(source: Inst, inst: Inst, ending: str) -> list[str]:
    info, notes, is_edf = source.info, inst.annotations, ending in _BITS
    date, is_epochs = info["meas_date"], isinstance(inst, mne.BaseEpochs)
    has_notes, kinds = notes is not None and len(notes) > 0, set(inst.get_channel_types())
    lost = {
        "the date": date and (ending == ".set" or not exporting.holds_date(ending, date)),
        "the electrodes' positions": info["dig"] and ending != ".set",
        "the subject's details": any((info["subject_info"] or {}).values()) and not is_edf,
        "the filter settings": not is_edf
        and (info["highpass"] or info["lowpass"] < info["sfreq"] / 2),
        "the projectors": info["projs"],
        "the description": info["description"],
        "the first sample's number": getattr(source, "first_samp", 0),
        "the channels' types and bad marks (they are in the table beside it)": info["bads"]
        or len(kinds) > 1,
        "a trigger's bits above the 16th, if its codes span more": ending == ".edf"
        and "stim" in kinds,
        "the epochs' metadata": is_epochs and inst.metadata is not None,
        "the annotations (they would count as conditions)": is_epochs and has_notes,
        "the channels that annotations name": ending == ".set"
        and not is_epochs
        and any(map(len, notes.ch_names)),
        "the line breaks and tabs in annotations": has_notes
        and not all(text.isprintable() for text in set(notes.description)),
        "the annotations' further fields": has_notes and any(notes.extras),
    }
    return [what for what, is_lost in lost.items() if is_lost]


def _joined(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
