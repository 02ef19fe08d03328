"""Runs over a study: each recording's output, what is remembered of it, and the table of marks."""

from nasion_service.cli.study.command import Study
from nasion_service.cli.study.marks import detect
