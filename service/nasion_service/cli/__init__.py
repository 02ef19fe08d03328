"""The command line: parsing and printing."""

from nasion_service.cli.commands import main
