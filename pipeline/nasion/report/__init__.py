"""Showing a repair to people: the report, the table across a batch, and what both draw from."""
