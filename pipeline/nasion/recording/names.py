"""Channel names as amplifiers and people write them, and the types that they tell.

A *site* is the electrode that a name stands for, in lower case and without a type or a reference:
'EEG T3-REF', 't7' and 'T7.' all have the site 't7'.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

import mne

from nasion.errors import InputError, suggest
from nasion.recording.quiet import quiet

#: The built-in montage that gives standard names their positions.
TEMPLATE = "colin27_1005"
HEAD_RADIUS = 0.095  # metres, MNE's default

_OLD_NAMES = {"t3": "t7", "t4": "t8", "t5": "p7", "t6": "p8"}
_MASTOID_OF_EAR = {"a1": "m1", "a2": "m2"}
_TYPE_PREFIX = re.compile(r"^(?:eeg|pol|raw)(?:[\s_.:-]+|(?=\d))|^eeg(?=[a-z])")
# Clinics also write a pair as 'C3:M2', 'C3_M2' or 'C3M2'. Only the 10-20 system's sites and the
# ears count there, since 'Cz_P2' is rather the second participant's Cz.
_CLINICAL_SITE = r"fp[12z]|[fp][3478z]|c[34z]|t[3-8]|o[12z]|[am][12]"
_NO_DASH = re.compile(rf"^({_CLINICAL_SITE})[\s_:/]*(?=(?:{_CLINICAL_SITE}|ref|avg?|le)(?:-|$))")
_ZERO_FOR_O = re.compile(r"^0(?=[12]\W*[am][12]$)")  # a common slip: '01-M2'
_NOT_EEG = re.compile(
    r"eog|ecg|ekg|emg|(?<![a-z])(?:status|trig|acc|gyro|marker|resp|s[ap]o2|photic|pulse|pleth"
    r"|chin|snor|thor|chest|abd|(?:air)?flow|nasal|therm"
    r"|(?:stim?|gsr|eda|ppg|temp|temperature|loc|roc|[lr]?legs?|[lr]at|pos|position)(?![a-z]))"
)
_SLEEP_EOG = re.compile(r"E[12]\W*[AM][12]", re.IGNORECASE)  # the AASM's names, as in 'E1-M2'
_TYPES_IN_NAMES = {
    **{"eog": "eog", "ecg": "ecg", "ekg": "ecg", "trig": "stim"},
    **dict.fromkeys(("emg", "chin", "leg"), "emg"),
}
# The types that files state, as MNE's.
_STATED_TYPES = {
    **{kind: kind for kind in ("eog", "ecg", "emg", "seeg", "ecog", "dbs", "resp", "gsr", "misc")},
    **{"veog": "eog", "heog": "eog", "ekg": "ecg", "eda": "gsr", "respiration": "resp"},
    **dict.fromkeys(("temp", "temperature"), "temperature"),
    **dict.fromkeys(("stim", "trig", "trigger", "trg", "marker", "markers"), "stim"),
    **dict.fromkeys(("aux", "bipolar", "impedance", "quality", "ieeg", "lfp"), "misc"),
}
# Types that many programs give to every channel, so that only the name tells.
_VAGUE_TYPES = ("", "eeg", "exg", "ref", "signal", "unknown", "electroencephalography")


def fold(name: str) -> str:
    """The name in lower case, without spaces."""
    return "".join(name.casefold().split())


def site(name: str) -> str:
    """The electrode that a name stands for: 'Fc5.' is 'fc5', and 'EEG T3-REF' is 't7'."""
    return site_and_reference(name)[0]


def reference_of(name: str) -> str:
    """The site that a name's second part stands for, or ''. A2 is M2, as sleep labs use either."""
    second = site_and_reference(name)[1]
    return _MASTOID_OF_EAR.get(second, second) if second in standard_sites() else ""


def old_names_in(names: Iterable[str]) -> dict[str, str]:
    """By their sites, those of T3 to T6 that these channels' names use."""
    words = set(re.findall(r"t\d+", " ".join(names).casefold()))
    return {new: old.upper() for old, new in _OLD_NAMES.items() if old in words}


@cache
def standard_sites() -> dict[str, str]:
    """The template's spelling of each site. Of T3 and T7, the modern one."""
    with quiet():
        names = mne.channels.make_standard_montage(TEMPLATE).ch_names
    return {site(name): name for name in sorted(names, key=lambda name: fold(name) == site(name))}


def is_electrode(name: str) -> bool:
    """Whether the name is one of the 10-05 system's, in any spelling."""
    return site(name) in standard_sites()


def is_not_eeg(name: str) -> bool:
    """Whether the name plainly says so, as 'ECG', 'Status' and 'acc1' do."""
    return bool(_NOT_EEG.search(name.casefold().split("-")[0]) or _SLEEP_EOG.fullmatch(name))


def type_by_name(name: str) -> str | None:
    """MNE's type for a channel whose name says that it is not EEG."""
    if not is_not_eeg(name):
        return None
    if _SLEEP_EOG.fullmatch(name):
        return "eog"
    return next((kind for word, kind in _TYPES_IN_NAMES.items() if word in name.casefold()), "misc")


def channel_types(names: Sequence[str], stated: Sequence[str]) -> list[str]:
    """MNE's types for the channels of a file in which types are free text.

    A type that says nothing leaves it to the name. So does one that nasion does not know, if all
    channels with electrodes' names share it.
    """
    stated = [kind.strip().casefold() for kind in stated]
    of_electrodes = [kind for name, kind in zip(names, stated, strict=True) if is_electrode(name)]
    is_shared = len(of_electrodes) >= 3 and len(set(of_electrodes)) == 1
    vague = (*_VAGUE_TYPES, of_electrodes[0]) if is_shared else _VAGUE_TYPES
    return [
        _STATED_TYPES.get(kind) or ((type_by_name(name) or "eeg") if kind in vague else "misc")
        for name, kind in zip(names, stated, strict=True)
    ]


def lost_types(names: Iterable[str], types: Iterable[str], stated: Iterable[str]) -> list[str]:
    """A note on the channels whose stated type became misc, if there are any."""
    lost = [
        f"{name} ({own})"
        for name, kind, own in zip(names, types, stated, strict=True)
        if kind == "misc" and own.casefold() not in (*_VAGUE_TYPES, "misc")
    ]
    return [f"These have the type misc in place of the file's: {listing(lost)}."] if lost else []


def listing(names: Iterable[str], most: int = 6) -> str:
    """Names for a one-line message."""
    shown = [" ".join(name.split()) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


class Index:
    """Finds a name as written, else in any case and spacing, else by its electrode."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self._by_form: dict[tuple[int, object], list[str]] = defaultdict(list)
        for name in self.names:
            for form in _forms(name):
                self._by_form[form].append(name)

    def matches(self, name: str) -> list[str]:
        """The names that share the strictest form with this one that any does."""
        return next((self._by_form[form] for form in _forms(name) if form in self._by_form), [])

    def find(self, name: str, option: str) -> str:
        """The one match. `option` says in a refusal where the name was given."""
        found = self.matches(name)
        if reference := reference_of(name):  # T7-C3 is not T7-P7
            found = [one for one in found if reference_of(one) in (reference, "")]
        if not found:
            hint = suggest(name, self.names) or f" It has {listing(self.names)}."
            raise InputError(f"{option}: the recording has no channel {name!r:.80}.{hint}")
        if len(found) > 1:
            raise InputError(f"{option}: {name!r} could be any of {listing(found)}. Name one.")
        return found[0]


def _forms(name: str) -> list[tuple[int, object]]:
    """From the strictest to the loosest."""
    return list(enumerate([name, fold(name), site_and_reference(name), site(name)]))


@lru_cache(maxsize=2**13)  # each cap and each recording asks for the same few hundred
def site_and_reference(name: str) -> tuple[str, str]:
    """'EEG FP1-A2' is ('fp1', 'a2'). A third part is MNE's number for a repeated name."""
    label = _ZERO_FOR_O.sub("o", _TYPE_PREFIX.sub("", name.strip().casefold()))
    first, second, *_ = [*_NO_DASH.sub(r"\1-", label).split("-"), ""]
    if second.strip().isdigit() and not re.search(r"[\dz]\W*$", first):
        return _bare(first + second), ""  # 'Ch-2' is a name of its own
    return _bare(first), _bare(_TYPE_PREFIX.sub("", second.strip()))


def _bare(text: str) -> str:
    """Without spaces, dots and leading zeros, and with today's name for T3 to T6."""
    bare = re.sub(r"[\s._]|(?<!\d)0+(?=\d)", "", text)
    return _OLD_NAMES.get(bare, bare)
