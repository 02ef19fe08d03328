"""Units of voltage, as files and streams spell them."""

import re
import unicodedata

#: The channel types that hold voltages. All others keep the values that a file stores.
VOLTAGE_TYPES = ("eeg", "eog", "ecg", "emg", "seeg", "ecog", "dbs")
MICROVOLT = 1e-6

_PREFIXES = {
    "": 1.0,
    **dict.fromkeys(("m", "milli"), 1e-3),
    **dict.fromkeys(("u", "μ", "mu", "mc", "micro", "mikro"), MICROVOLT),
    **dict.fromkeys(("n", "nano"), 1e-9),
}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
# EDF cuts a unit after eight characters, which leaves 'microvol'.
_UNIT = re.compile(rf"({_NUMBER})?\s*({'|'.join(_PREFIXES)})[\s_-]?v(?:ol?|olts?)?")


def volts_in(unit: str) -> float | None:
    """The volts in one 'µV', 'Millivolts' or '0.1 uV', or None if `unit` is no voltage."""
    spelt = _UNIT.fullmatch(unicodedata.normalize("NFKC", unit).strip().strip("()[]").casefold())
    return float(spelt[1] or 1) * _PREFIXES[spelt[2]] if spelt else None
