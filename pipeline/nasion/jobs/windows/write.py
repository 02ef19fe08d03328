"""The plan of a table of windows, which is also its outcome: its summary is known at once."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from nasion.datasets import latent_batch, write_arrow, zuna_rs
from nasion.jobs.kind import Crew, Prepared, Request, Work
from nasion.jobs.workspace import RESULT
from nasion.options import EmbedOptions, Options
from nasion.summary import Summary

MOST_LISTED = 1000  # descriptions; a file opens quickly only while its metadata are small


@dataclass(frozen=True, eq=False, kw_only=True)
class TableWork(Work):
    """Stores the prepared windows or, where a network ran on them, their latents."""

    schema: pa.Schema
    options: Options

    def finish(self, number: int, prepared: Prepared, outputs: list[np.ndarray]) -> pa.RecordBatch:
        if not outputs:
            return prepared.windows
        return latent_batch(prepared.windows, outputs, EmbedOptions.model_validate(self.options))


@dataclass(frozen=True, eq=False)
class Windows:
    """The result of `preprocess` or `embed`. It can be read once."""

    reader: pa.RecordBatchReader
    summary: Summary

    def file_name(self, stem: str) -> str:
        return f"{stem}_{'latents' if 'latent' in self.reader.schema.names else 'epochs'}.arrow"

    def save(self, path: Path) -> list[Path]:
        (zuna_rs.write if zuna_rs.is_named(path) else write_arrow)(self.reader, path)
        return [path]


@dataclass(frozen=True, eq=False)
class WindowsPlan:
    work: TableWork
    summary: Summary
    descriptions: list[str]  # of the recording's annotations
    digest: str = ""

    def conclude(self, crew: Crew) -> Self:
        return self

    def write(self, request: Request) -> Windows:
        numbers = range(len(self.work.segments))
        return self.assemble(request.workspace.load(RESULT, number) for number in numbers)

    def assemble(self, batches: Iterator[pa.RecordBatch]) -> Windows:
        """Add what the whole job knows to the schema of its segments."""
        first, listed = next(batches), len(self.descriptions) <= MOST_LISTED
        facts = {
            b"summary": self.summary.model_dump_json(),
            b"options": self.work.options.model_dump_json(),
            b"descriptions": json.dumps(self.descriptions if listed else None),
        }
        schema = first.schema.with_metadata(first.schema.metadata | facts)
        reader = pa.RecordBatchReader.from_batches(schema, chain([first], batches))
        return Windows(reader, self.summary)
