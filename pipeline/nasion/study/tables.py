"""An output folder's table and its page, of all that it holds, whichever runs made it.

Any run may be one part of a study: a shard, a subject or a rerun. So each ends by recording its own
failures in the folder's ledger, and then reading all of that.
"""

import os
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nasion.atomic import Guard, is_sealed, sealed, staging
from nasion.recording.marks_table import as_tsv
from nasion.report import overview, table
from nasion.store.mirror import Mirror, Version, below, in_bucket, version_of
from nasion.study import ledger
from nasion.study.buckets import REQUESTS
from nasion.study.finding import Item
from nasion.study.ledger import Entry, FailedEntry, Ledger
from nasion.study.output import Row, Study, report_beside
from nasion.wording import in_source, spelt

#: In a bucket's ledger: a file that each run changes before it reads the entries.
LAST_RUN = "last-run"
FAILED = "failed"  # sets a failure's entry apart from that of the same output


@dataclass
class Tables:
    """A folder's lines, and the files that they were written to."""

    lines: list[table.Line] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def write_tables(study: Study, items: list[Item], rows: Sequence[Row]) -> Tables:
    if study.is_named:
        return Tables([row.as_line() for row in rows])
    with Mirror.temporary() as mirror:
        folder = _Folder(study, mirror, items, rows)
        if not folder.needs_table():
            return Tables(folder.lines())
        folder.record_failures()
        tables = folder.write_in_bucket() if in_bucket(study.folder) else folder.write()
    if mixed := table.mixed_models(tables.lines):
        tables.warnings.append(f"{mixed[1]} To treat them all alike, name one model.")
    return tables


class _Read(NamedTuple):
    """An entry of the ledger as it last was, with its line if it has one."""

    version: Version
    line: table.Line | None = None
    target: str = ""


class _Folder:
    def __init__(
        self, study: Study, mirror: Mirror, items: list[Item], rows: Sequence[Row]
    ) -> None:
        self.study, self.mirror, self.items, self.rows = study, mirror, items, rows
        self.book = Ledger(mirror.local(study.folder), mirror)
        self.targets = [mirror.local(row.target) for row in rows]
        self.entries = self.book.folder / ledger.FOLDER
        self.roots = {ledger.digest_of_place(root): root for root in {item.root for item in items}}
        # This run's own entries need no reading.
        self.own = {self.book.place(x, apart).name for x in self.targets for apart in ("", FAILED)}
        self.others: dict[str, _Read] = {}
        self.objects: dict[Path, Version | None] = {}  # all in a bucket's folder, as last listed

    def needs_table(self) -> bool:
        """One recording on its own needs none, and a search that has only failed has no marks."""
        if self.study.marks_table:
            return {row.status for row in self.rows} != {"failed"}
        is_part = self.study.is_part or any(item.in_derivative for item in self.items)
        return is_part or len(self.rows) > 1 or len(self.lines()) > 1

    def record_failures(self) -> None:
        entries = self._list_entries()
        for item, row, target in zip(self.items, self.rows, self.targets, strict=True):
            if row.status == "failed":
                entry = FailedEntry(
                    name=row.name,
                    target=self.book.within(target),
                    error=row.error,
                    root=ledger.digest_of_place(item.root),
                    source=item.files[0].relative_to(item.root).as_posix(),
                )
                inputs = self.study.inputs.as_readable_as(item.files)
                self.book.record(target, entry, inputs, FAILED)
            elif (place := self.book.place(target, FAILED)).name in entries:
                self._forget(place)

    def lines(self) -> list[table.Line]:
        """One for each recording: this run's or else the latest, of any format or failure."""
        # A table of marks is that of one study, so only its parts add to each other.
        stands_alone = self.study.marks_table and not self.study.is_part
        entries = self._list_entries().items()
        listed = {name: x for name, x in entries if x and not (stands_alone or name in self.own)}
        known = {name: x for name, x in self.others.items() if listed.get(name) == x.version}
        new = [name for name in listed if name not in known]
        with self._requests() as pool:
            read = pool.map(self._read, new, map(listed.__getitem__, new))
            self.others = known | dict(zip(new, read, strict=True))
        earlier = sorted(self.others.values(), key=lambda read: read.version.mtime_ns)
        lines = {_recording_of(read.target): read.line for read in earlier if read.line}
        for row, target in zip(self.rows, self.targets, strict=True):
            within = self.book.within(target)
            lines[_recording_of(within)] = line = row.as_line()
            line |= {} if row.status == "failed" else self._links(within)
        return [lines[recording] for recording in sorted(lines)]

    def write(self) -> Tables:
        self.lines()  # the long part, for which no other run need wait
        with self.book.one_writer():
            tables = Tables(self.lines())
            if marks := self.study.marks_table:
                self._publish(marks, self._joined_marks(tables.lines), tables)
            else:
                folder, lines = self.study.folder, tables.lines
                self._publish(folder / table.FILE_NAME, table.as_csv(lines), tables)
                self._publish(folder / overview.FILE_NAME, sealed(overview.render(lines)), tables)
        return tables

    def write_in_bucket(self) -> Tables:
        """There is no lock. A run that another may have overtaken meanwhile writes again."""
        self.entries.mkdir(0o700, parents=True, exist_ok=True)
        (last_run := self.entries / LAST_RUN).write_text(seen := uuid.uuid4().hex)
        self.mirror.push(last_run)
        while True:
            tables = self.write()
            self.mirror.forget()
            self.mirror.fetch(last_run)
            if seen == (seen := last_run.read_text()):
                return tables

    def _requests(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(REQUESTS if in_bucket(self.study.folder) else 1)

    def _joined_marks(self, lines: list[table.Line]) -> bytes:
        files = [self.book.folder / line["output"] for line in lines if "output" in line]
        with self._requests() as pool:
            list(pool.map(self.mirror.fetch, files))
        heading = as_tsv([])
        return heading + b"".join(file.read_bytes().removeprefix(heading) for file in files)

    def _list_entries(self) -> dict[str, Version | None]:
        """The ledger's entries, by their names."""
        if in_bucket(folder := self.study.folder / ledger.FOLDER):
            self.objects = below(self.study.folder)
            within = (x for x in self.objects if x.parent == folder and x.suffix == ".json")
            return {path.name: self.objects[path] for path in within}
        return {path.name: version_of(path) for path in folder.glob("*.json")}

    def _holds(self, within: str | Path) -> bool:
        path = self.study.folder / within
        return path in self.objects if in_bucket(path) else path.exists()

    def _links(self, target: str) -> table.Line:
        report = report_beside(Path(target))
        return {"output": target, "report": report.as_posix() if self._holds(report) else None}

    def _read(self, name: str, version: Version) -> _Read:
        self.mirror.versions.pop(place := self.entries / name, None)
        entry = self.book.read(place)
        if isinstance(entry, FailedEntry):
            if (root := self.roots.get(entry.root)) and not _exists(root / entry.source):
                self._forget(place)  # its recording has been taken out of the study
                return _Read(version)
            return _Read(version, table.line(entry.name, "failed", None, entry.error), entry.target)
        if not (isinstance(entry, Entry) and entry.summary and entry.target):
            return _Read(version)
        line = overview.line(entry.name, "done", entry.summary, "") | self._links(entry.target)
        return _Read(version, line if self._holds(entry.target) else None, entry.target)

    def _forget(self, place: Path) -> None:
        place.unlink(missing_ok=True)
        self.mirror.push(place)

    def _publish(self, place: Path, content: bytes, tables: Tables) -> None:
        """People take notes in the table. Such a one is kept, and the new one gets a number."""
        # An entry is as private as its output, and the table holds what the entries do.
        entries = [self.entries / name for name, read in self.others.items() if read.line]
        inputs = self.study.inputs.including(entries)
        guard = Guard(
            inputs, self.study.overwrite, lambda x: self.book.made_shared(x) or is_sealed(x)
        )
        usual = self.mirror.local(place)
        for path in chain([usual], (usual.with_stem(f"{usual.stem}-{n}") for n in count(2))):
            self.mirror.fetch(path)
            if guard.allows(path):
                break
        with staging(self.book.folder) as folder:
            (draft := folder / path.name).write_bytes(content)
            self.book.publish_shared(draft, path, guard)
        tables.files.append(self.mirror.remote(path))
        if path != usual:
            tables.warnings.append(f"{spelt(place)} is not as nasion left it, so it was kept.")


def _recording_of(target: str) -> str:
    """An output's path without the ending of its format."""
    return str((path := PurePosixPath(target)).with_name(ledger.stem_of(Path(path))))


def _exists(path: Path) -> bool:
    if in_bucket(path):
        return bool(version_of(path) or below(path))
    return in_source(path) or os.path.lexists(path)  # only a server could tell
