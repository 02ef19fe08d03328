"""Studies whose inputs or outputs lie in a bucket.

Recordings are found among stand-ins: a local tree with the objects' names, and little of their
content. Each recording is then fetched by the process that works on it, into a `Mirror`, where
`output.process` treats it like any other. One that is up to date is not fetched at all.
"""

import os
import re
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from nasion.errors import InputError
from nasion.recording import INPUT_FORMATS, REPAIRS, files_of, format_of, reading
from nasion.store.mirror import Mirror, Version, below, in_bucket, is_bare_name, opened, version_of
from nasion.study import bids, ledger, output
from nasion.study.finding import Found, Item, LeftOut
from nasion.study.ledger import Entry, Stamp, Stamps
from nasion.study.output import Row, Sent, Study
from nasion.wording import spelt

#: How many small requests are under way at once.
REQUESTS = 16
#: A stand-in holds all of a file up to this size, and of a larger one at most this much.
HEAD_BYTES = 16 << 10
_SUFFIXES = tuple(suffix for format in INPUT_FORMATS for suffix in format.suffixes)
# Their beginning says too little, so a large one goes by its name.
_BY_NAME = (".fif", ".fif.gz", ".edf", ".bdf", ".set", ".mat")
# MNE's names for the FIFs that hold no recording, or only a later part of one.
_OTHER_FIFS = re.compile(
    r"(?i).*([-_](ave|cov|trans|fwd|inv|ica|src|bem|sol|proj|eve|annot|head|morph|fiducials)"
    r"|[-_](raw|sss|tsss|eeg|meg|epo)-[0-9]+|_split-(?!0*1_)[0-9]+_.*)\.fif(\.gz)?"
)


def find(inputs: list[Path], folder: Path, search: Callable[[list[Path], Path], Found]) -> Found:
    """Return what `search` finds, given the inputs and the output as paths on this machine."""
    if not any(map(in_bucket, [*inputs, folder])):
        return search(inputs, folder)
    with Mirror.temporary() as mirror:
        objects = _listed(inputs, folder)
        unread = [
            path for path in objects if _cannot_be_judged(path, objects) and path not in inputs
        ]
        with ThreadPoolExecutor(REQUESTS) as pool:
            list(pool.map(lambda x: _stand_in(x, objects, mirror.local(x)), objects))
        mirror.fetch(mirror.local(folder) / bids.DESCRIPTION)
        with mirror.respelling():
            items, left_out = search([*map(mirror.local, inputs)], mirror.local(folder))
    items = [item.moved(mirror.remote) for item in items]
    left_out = [LeftOut(mirror.remote(path), mirror.respell(why)) for path, why in left_out]
    left_out += [LeftOut(path, "may be a recording: to have it read, name it") for path in unread]
    sized = (
        replace(x, size=objects[x.files[0]].size) if x.files[0] in objects else x for x in items
    )
    return list(sized), left_out


def _listed(inputs: list[Path], output: Path) -> dict[Path, Version]:
    """The inputs' objects. A part of a BIDS dataset brings its subject's, and those at the top."""
    objects: dict[Path, Version | None] = {}
    for path in filter(in_bucket, inputs):
        Mirror(Path()).local(path)  # refuses an odd spelling
        subject = subject_folder(path)
        if subject and subject not in objects and version_of(subject.parent / bids.DESCRIPTION):
            objects |= below(subject.parent, recursive=False) | below(subject)
        elif path not in objects and (version := version_of(path)):
            objects[path] = version
        elif path not in objects:
            if not (inside := below(path)):
                raise InputError(f"There is nothing at {spelt(path)}. Check the name.")
            objects |= _worth_a_look(path, inside, output)
    return {path: version for path, version in objects.items() if version}


def subject_folder(path: Path) -> Path | None:
    """The BIDS subject's folder that a path is, or lies in as runs do, by its name alone."""
    return next((x for x in (path, *path.parents[:3]) if re.fullmatch("sub-[^_.]+", x.name)), None)


def _worth_a_look(
    folder: Path, objects: dict[Path, Version | None], output: Path
) -> dict[Path, Version | None]:
    is_dataset = folder / bids.DESCRIPTION in objects
    holds_output = output != folder and output.is_relative_to(folder)

    def counts(path: Path) -> bool:
        parts = path.relative_to(folder).parts
        aside = is_dataset and len(parts) > 1 and not parts[0].startswith("sub-")
        hidden = any(part.startswith(".") for part in parts)
        return not (aside or hidden or (holds_output and path.is_relative_to(output)))

    return {path: version for path, version in objects.items() if counts(path)}


def _cannot_be_judged(path: Path, objects: dict[Path, Version]) -> bool:
    """Only all of a MATLAB file tells FieldTrip's from any other."""
    return path.suffix.lower() == ".mat" and objects[path].size > HEAD_BYTES


def _stand_in(path: Path, objects: dict[Path, Version], local: Path) -> None:
    """Write what `finding` needs of an object to take it for what it is."""
    name, is_small = path.name.lower(), objects[path].size <= HEAD_BYTES
    if not is_small and _OTHER_FIFS.fullmatch(name):
        return
    with suppress(FileExistsError, NotADirectoryError, IsADirectoryError):  # keys `a` and `a/b`
        local.parent.mkdir(parents=True, exist_ok=True)
        local.touch()
    in_dataset = any(x / bids.DESCRIPTION in objects for x in path.parents[:4])
    is_sidecar = in_dataset and name.endswith(".tsv")
    if not local.is_file() or is_sidecar or not name.endswith(_SUFFIXES):
        return
    if is_small or not name.endswith(_BY_NAME):
        with suppress(FileNotFoundError, zipfile.BadZipFile), opened(path) as file:
            if is_small or not name.endswith((".zip", ".mff")):
                local.write_bytes(file.read(HEAD_BYTES))
                return
            with zipfile.ZipFile(file) as whole, zipfile.ZipFile(local, "w") as names_alone:
                for member in dict.fromkeys(whole.namelist()):
                    names_alone.writestr(member, b"")


def _fetch_recording(main: Path, mirror: Mirror) -> None:
    """Fetch a main file with its companions and all that its header names, or a folder's files."""
    mirror.fetch(main)
    if not main.exists():
        mirror.fetch(*map(mirror.local, below(mirror.remote(main))))
    waiting = [main]
    while waiting:
        if not ((file := waiting.pop()).is_file() and file.stat().st_size):
            continue
        with reading(file):
            format = format_of(file)
            names = [PureWindowsPath(link).name for link in format.links(file)] if format else []
        if format and file == main:
            endings = [*format.companions, *map(str.upper, format.companions), REPAIRS]
            names += [main.stem + ending for ending in endings]
        others = [file.with_name(name) for name in names if is_bare_name(name)]
        waiting += [other for other in others if other not in mirror.versions]
        mirror.fetch(*others)


def fetch_files(item: Item, mirror: Mirror) -> Item:
    """Return the item in the mirror, with the companions that only its whole files could name."""
    item = item.moved(mirror.local)
    for main in (mains := [item.files[0], *(run.path for run in item.session)]):
        _fetch_recording(main, mirror)
    mirror.fetch(*item.files)
    files = [*item.files, *(file for main in mains for file in files_of(main))]
    return replace(item, files=tuple(dict.fromkeys(files)))


def process(study: Study, item: Item, sent: Sent | None = None) -> Row:
    """`output.process`, wherever the item's files lie."""
    if not item.touches_bucket:
        return output.process(study, item, sent)
    try:
        if entry := _up_to_date(study, item):
            return Row(item.name, item.target, "skipped", entry.summary)
        with Mirror.temporary() as mirror, mirror.respelling():
            is_object = in_bucket(item.files[0])
            local = fetch_files(item, mirror) if is_object else item.moved(mirror.local)
            here = _within(study, mirror, local)
            row = output.process(here, local)
            if row.status != "failed":
                _record_versions(here, local)
    except Exception as error:
        return output.failed(item, error)
    report = row.report and mirror.remote(row.report)
    return row._replace(target=item.target, report=report, error=mirror.respell(row.error))


def _within(study: Study, mirror: Mirror, item: Item) -> Study:
    report = mirror.local(study.report) if isinstance(study.report, Path) else study.report
    inputs = study.inputs.including(item.files)
    return replace(
        study, folder=mirror.local(study.folder), report=report, inputs=inputs, mirror=mirror
    )


def _up_to_date(study: Study, item: Item) -> Entry | None:
    """Return the output's entry, if sizes and times show that nothing has changed."""
    if study.overwrite or study.is_named or isinstance(study.report, Path) or item.on_server:
        return None
    with Mirror.temporary() as mirror:
        book = ledger.Ledger(mirror.local(study.folder), mirror)
        entry = book.recall(mirror.local(item.target))
    if not (isinstance(entry, Entry) and entry.summary):
        return None
    recipe = output.recipe_of(study, item, entry.recipe.recording)
    sources = _by_path(item.files[0].parent, entry.recipe.recording)
    known = sources | _by_path(item.target.parent, entry.files)
    has_report = entry.report == recipe.key and version_of(output.own_report(item))
    is_same = (
        recipe.origin == entry.recipe.origin
        and not recipe.changes_since(entry.recipe)
        and (has_report or not study.report)
        # The first may be a folder, whose files are there in its place.
        and all(Path(os.path.normpath(file)) in sources for file in item.files[1:])
        and all(_is_as_stamped(path, stamp) for path, stamp in known.items())
    )
    return entry if is_same else None


def _by_path(folder: Path, stamps: Stamps) -> dict[Path, Stamp]:
    return {Path(os.path.normpath(folder / name)): stamp for name, stamp in stamps.items()}


def _is_as_stamped(path: Path, known: Stamp) -> bool:
    if in_bucket(path):
        return (version_of(path) or ()) == known.stat
    return ledger.stamp(path, known).content == known.content


def _record_versions(study: Study, item: Item) -> None:
    """Have the entry know objects by their own sizes and times, in place of their copies'."""
    book, versions = output.ledger_of(study, item), study.mirror.versions

    def restamped(folder: Path, stamps: Stamps) -> Stamps:
        return {
            name: Stamp(content=stamp.content, stat=versions.get(path) or stamp.stat)
            for name, (path, stamp) in zip(stamps, _by_path(folder, stamps).items(), strict=True)
        }

    if isinstance(entry := book.recall(item.target), Entry):
        entry.recipe.recording = restamped(item.files[0].parent, entry.recipe.recording)
        entry.recipe.origin = output.recipe_of(study, item, {}).origin
        entry.files = restamped(item.target.parent, entry.files)
        book.record(item.target, entry, study.inputs.as_readable_as(item.files))
