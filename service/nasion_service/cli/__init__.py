"""The commands, and runs over a study."""

from nasion_service.cli.commands import main
