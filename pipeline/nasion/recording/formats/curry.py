"""Curry: the samples in a .cdt (from version 8) or a .dat, and text files that describe them."""

import re
from pathlib import Path

import mne

from nasion.errors import InputError
from nasion.recording.formats.format import Format, SourceFile
from nasion.recording.formats.links import beside, respelled, truncated, with_companions
from nasion.recording.timeline import Inst

_ENDINGS = {
    ".cdt": (".cdt.dpa", ".cdt.dpo", ".cdt.cef", ".cdt.ceo", ".cdt.hpi"),
    ".dat": (".dap", ".rs3", ".cef", ".ceo"),
}


def files(path: Path) -> list[Path]:
    """The second is the one with the parameters."""
    if path.suffix.lower() == ".dat":
        needed = [".dap", ".rs3"]
    else:
        needed = [".cdt.dpo" if beside(path, [".cdt.dpo"]) else ".cdt.dpa"]
    optional = [ending for ending in _ENDINGS[path.suffix.lower()] if ending not in needed]
    return with_companions(path, needed=needed, optional=optional)


def read(source: SourceFile) -> Inst:
    path, parameters, *_ = files(source.path)
    fields = dict(re.findall(r"^\s*(\w+)\s*=\s*(\S+)", parameters.read_text("latin-1"), re.M))
    if fields.get("DataSampOrder") == "CHAN" or fields.get("DataFormat") == "ASCII":
        raise InputError(
            f"{path.name} is stored as text or channel by channel, which MNE misreads. Save it "
            "from Curry in the Raw Float format."
        )
    claimed = int(fields["NumSamples"]) * int(fields["NumTrials"]) * int(fields["NumChannels"])
    if 4 * claimed > path.stat().st_size:
        raise truncated(path)
    suffix = path.suffix.lower()
    inst = mne.io.read_raw_curry(respelled(source, suffix, _ENDINGS[suffix]))
    return inst.load_data() if isinstance(inst, mne.BaseEpochs) else inst


CURRY = Format(
    name="curry",
    label="Curry",
    suffixes=tuple(_ENDINGS),
    companions=(*_ENDINGS[".cdt"], *_ENDINGS[".dat"]),
    recognises=lambda path: path.suffix.lower() == ".cdt" or bool(beside(path, [".dap", ".rs3"])),
    files=files,
    read=read,
    needs="curryreader",
)
