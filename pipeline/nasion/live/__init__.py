"""A calibration applied to chunks as they arrive. `lsl` needs pylsl: import it by name."""

from nasion.live.stream import Change, Live, require_live_fill, require_live_model
