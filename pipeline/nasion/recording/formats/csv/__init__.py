"""A headset's CSV: a row of names, then one row for each sample."""

from nasion.recording.formats.csv.reading import CSV
