"""Showing a repair to people: the report, the table across a batch, and what both draw from."""

from nasion.report import display, overview, table
from nasion.report.display import Filter
from nasion.report.document import render_report, write_report
from nasion.report.evidence import Evidence, gather
