"""Channel names as amplifiers and people write them."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import cache

import mne

from nasion.errors import InputError, suggest
from nasion.recording.quiet import quiet

TEMPLATE = "colin27_1005"
HEAD_RADIUS = 0.095  # metres, MNE's default
_OLD_NAMES = {"t3": "t7", "t4": "t8", "t5": "p7", "t6": "p8"}
_EARS = {"a1", "a2", "m1", "m2"}
_TYPE_PREFIX = re.compile(r"^(?:eeg|pol|raw)(?:[\s_.:-]+|(?=\d))")
_NOT_EEG = re.compile(
    r"eog|ecg|ekg|emg|(?<![a-z])(?:status|trig|acc|gyro|marker|resp|s[ap]o2|photic|pulse|pleth"
    r"|(?:stim?|gsr|eda|ppg|temp|temperature|loc|roc)(?![a-z]))"
)


def fold(name: str) -> str:
    return "".join(name.casefold().split())


def _bare(text: str) -> str:
    bare = re.sub(r"[\s._]|(?<!\d)0+(?=\d)", "", text)
    return _OLD_NAMES.get(bare, bare)


def _split(name: str) -> tuple[str, str]:
    """'EEG FP1-A2' is ('fp1', 'a2'). A third part is MNE's number for a repeated name."""
    first, second, *_ = [*_TYPE_PREFIX.sub("", name.strip().casefold()).split("-"), ""]
    if second.strip().isdigit() and not re.search(r"[\dz]\W*$", first):
        return _bare(first + second), ""  # 'Ch-2' is a name of its own
    return _bare(first), _bare(_TYPE_PREFIX.sub("", second.strip()))


def site(name: str) -> str:
    """The electrode that a name stands for: 'Fc5.' is 'fc5', and 'EEG T3-REF' is 't7'."""
    return _split(name)[0]


@cache
def standard_sites() -> dict[str, str]:
    """The template's spelling of each site. Of T3 and T7, the modern one."""
    with quiet():
        names = mne.channels.make_standard_montage(TEMPLATE).ch_names
    return {site(name): name for name in sorted(names, key=lambda name: fold(name) == site(name))}


def is_not_eeg(name: str) -> bool:
    return bool(_NOT_EEG.search(name.casefold().split("-")[0]))


def references(names: Iterable[str], standard: Container[str]) -> dict[str, str]:
    """For names of two electrodes, the second."""
    pairs = {name: _split(name) for name in names}
    return {name: b for name, (a, b) in pairs.items() if a in standard and b in standard}


def bipolar(names: Sequence[str], standard: Container[str]) -> list[str]:
    """Names of two electrodes, unless the second is an ear or the reference of most channels."""
    second = references(names, standard)
    uses = Counter(second.values())
    electrodes = sum(site(name) in standard for name in names)
    return [
        name
        for name, reference in second.items()
        if 2 * uses[reference] <= electrodes and (reference not in _EARS or site(name) in _EARS)
    ]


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
            for form in enumerate([name, fold(name), _split(name), site(name)]):
                self._by_form[form].append(name)

    def matches(self, name: str) -> list[str]:
        forms = enumerate([name, fold(name), _split(name), site(name)])
        return next((self._by_form[form] for form in forms if form in self._by_form), [])

    def find(self, name: str, option: str) -> str:
        found = self.matches(name)
        if not found:
            hint = suggest(name, self.names) or f" It has {listing(self.names)}."
            raise InputError(f"{option}: the recording has no channel {name!r:.80}.{hint}")
        if len(found) > 1:
            raise InputError(f"{option}: {name!r} could be any of {listing(found)}. Name one.")
        return found[0]
