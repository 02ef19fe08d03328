"""`nasion live`: repair an LSL stream beside the amplifier, and a demo that needs none."""

from nasion_service.cli.live.command import Stream
from nasion_service.cli.live.demo import demo
