"""MATLAB's files: check one before SciPy or HDF5 trusts it, and change a few of its fields.

Before version 7.3, a file is a row of elements, each a type and a size followed by its bytes
("MAT-File Format", MathWorks). They are edited here, because SciPy would read and write every
value, and so change logicals, objects and function handles. From 7.3 on, a file is HDF5.
"""

import os
import struct
import subprocess
import sys
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from nasion.errors import InputError
from nasion.recording.formats.links import opening_bytes, outside

_HEADER, _SUBSYSTEM = 128, slice(116, 124)  # bytes; where the offset of the objects' data lies
# An element's type
_INT8, _INT32, _UINT32, _MATRIX, _COMPRESSED, _UTF8, _UTF16 = 1, 5, 6, 14, 15, 16, 17
_DTYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
_CODECS = {1: "latin-1", 2: "latin-1", 4: "utf-16", 16: "utf-8", 17: "utf-16", 18: "utf-32"}
# A matrix's class, and the element's type for each class of numbers
_CELL, _STRUCT, _CHAR, _DOUBLE = 1, 2, 4, 6
_TYPES = {6: 9, 7: 7, 8: 1, 9: 2, 10: 3, 11: 4, 12: 5, 13: 6, 14: 12, 15: 13}
_LONGEST_NAME = 32  # bytes, with the zero that ends a field's name
_INFLATED_AT_ONCE = 2**14  # bytes, which deflate expands at most 1032 times, to 16 MiB
_FIELD_NAMES_END = 4096  # bytes into a variable
_TRIAL = """
import contextlib, sys, scipy.io
with contextlib.suppress(ImportError, ValueError, OSError):
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[2]),) * 2)
scipy.io.loadmat(sys.argv[1])
"""
# The trial's memory: room for Python and SciPy, and for the objects that small fields become.
_TRIAL_BYTES, _TRIAL_BYTES_PER_BYTE = 2**31, 50


def require_loadable(path: Path) -> None:
    """Refuse a MATLAB file that would crash its reader, or lead it to other files."""
    if not is_hdf5(path):
        status = path.stat()
        if not _loads(path.resolve(), status.st_size, status.st_mtime_ns):
            raise InputError(
                f"{path.name} is damaged, or is no MATLAB file. Copy or save it again."
            )
    else:
        sum(_hdf5_sizes(path))  # refuses links to other files


@lru_cache
def _loads(path: Path, size: int, changed: int) -> bool:
    """Try it in another process: one wrong byte can crash SciPy's reader, and a server with it."""
    memory = _TRIAL_BYTES + _TRIAL_BYTES_PER_BYTE * sum(unpacked_sizes(path))
    command = [sys.executable, "-P", "-c", _TRIAL, str(path), str(memory)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return not subprocess.run(command, env=environment, capture_output=True).returncode


def unpacked_sizes(path: Path) -> Iterator[int]:
    """Bytes that reading takes, a little at a time, so that the caller can stop at a limit."""
    if is_hdf5(path):
        return _hdf5_sizes(path)
    return (len(part) for variable in _variables(path) for part in variable)


def holds_struct(path: Path, fields: Collection[str]) -> bool:
    """Whether a variable has these fields. It is quick, since it reads only their names."""
    if not (start := opening_bytes(path, len(b"MATLAB 7.3"))).startswith(b"MATLAB"):
        return False
    if start.endswith(b"7.3"):
        import h5py

        with h5py.File(path) as file:
            own = (file[x] for x in file if isinstance(file.get(x, getlink=True), h5py.HardLink))
            return any(isinstance(node, h5py.Group) and set(fields) <= set(node) for node in own)
    starts = (next(variable, b"")[:_FIELD_NAMES_END] for variable in _variables(path))
    return any(all(b"\0%b\0" % x.encode() in start for x in fields) for start in starts)


def _variables(path: Path) -> Iterator[Iterator[bytes]]:
    """Each variable's content, inflated a part at a time. What is not asked for is skipped."""

    def parts(end: int, is_compressed: bool) -> Iterator[bytes]:
        inflater = zlib.decompressobj()
        while part := file.read(min(_INFLATED_AT_ONCE, end - file.tell())):
            yield inflater.decompress(part) if is_compressed else part

    with path.open("rb") as file:
        order = "<" if file.read(_HEADER).endswith(b"IM") else ">"
        while len(tag := file.read(8)) == 8:
            kind, size = struct.unpack(f"{order}II", tag)
            yield parts(end := file.tell() + size, kind == _COMPRESSED)
            file.seek(end)


def _hdf5_sizes(path: Path) -> Iterator[int]:
    """MATLAB's newer files are HDF5, which can compress, and keep data in any other file."""
    import h5py

    with h5py.File(path) as file:
        waiting: list[Any] = [file["/"]]
        seen = set()
        while waiting:
            if (node := waiting.pop()) in seen:
                continue
            seen.add(node)
            if isinstance(node, h5py.Group):
                if not all(isinstance(node.get(k, getlink=True), h5py.HardLink) for k in node):
                    raise outside(path)
                waiting += node.values()
            elif isinstance(node, h5py.Dataset):
                if node.external or node.is_virtual:
                    raise outside(path)
                yield node.nbytes
                if h5py.check_ref_dtype(node.dtype):
                    waiting += [file[target] for target in np.ravel(node[()]) if target]


def is_hdf5(path: Path) -> bool:
    import h5py

    return h5py.is_hdf5(path)


class MatElement(NamedTuple):
    type: int
    content: bytes | memoryview


def _split(content: bytes | memoryview, order: str) -> Iterator[tuple[int, MatElement]]:
    """Each element, with its position."""
    view, position = memoryview(content), 0
    while position + 8 <= len(view):
        kind, size = struct.unpack_from(f"{order}II", view, position)
        if kind >> 16:  # up to four bytes lie in the tag itself
            yield position, MatElement(kind & 0xFFFF, view[position + 4 :][: kind >> 16])
            position += 8
        else:
            yield position, MatElement(kind, view[position + 8 :][:size])
            position += 8 + size + (0 if kind == _COMPRESSED else -size % 8)


def _join(elements: Sequence[MatElement], order: str) -> bytes:
    parts: list[bytes | memoryview] = []
    for kind, content in elements:
        if 0 < (size := len(content)) <= 4 and kind != _COMPRESSED:
            parts += [struct.pack(f"{order}I", size << 16 | kind), content, bytes(4 - size)]
        else:
            padding = bytes(0 if kind == _COMPRESSED else -size % 8)
            parts += [struct.pack(f"{order}II", kind, size), content, padding]
    return b"".join(parts)


@dataclass
class MatArray:
    """An array of any class. Its parts are the flags, the shape, the name, and the values."""

    order: str
    parts: list[MatElement]

    @classmethod
    def parse(cls, element: MatElement, order: str) -> Self:
        parts = [part for _, part in _split(element.content, order)]
        return cls(order, parts) if parts else cls.of(None, order)

    @classmethod
    def of(cls, value: str | float | None, order: str) -> Self:
        """None is MATLAB's []."""
        if isinstance(value, str):
            units = value.encode(_codec(_UTF16, order))
            text = (
                MatElement(_UTF8, value.encode()) if value.isascii() else MatElement(_UTF16, units)
            )
            return cls.of_class(_CHAR, (1, len(units) // 2), [text], order)
        numbers = np.array([] if value is None else [value], f"{order}f8")
        return cls.of_class(
            _DOUBLE, numbers.shape * 2, [MatElement(_TYPES[_DOUBLE], numbers.tobytes())], order
        )

    @classmethod
    def of_rows(cls, fields: list[str], values: list[MatElement], shape: tuple, order: str) -> Self:
        """A struct array. `values` has all fields of one entry, then those of the next."""
        width = max(_LONGEST_NAME, *(len(name) + 1 for name in fields))
        names = b"".join(name.encode("latin-1").ljust(width, b"\0") for name in fields)
        heads = [MatElement(_INT32, struct.pack(f"{order}i", width)), MatElement(_INT8, names)]
        return cls.of_class(_STRUCT, shape, heads + values, order)

    @classmethod
    def of_class(cls, kind: int, shape: tuple, values: list[MatElement], order: str) -> Self:
        flags = MatElement(_UINT32, struct.pack(f"{order}II", kind, 0))
        sizes = MatElement(_INT32, np.array(shape, f"{order}i4").tobytes())
        return cls(order, [flags, sizes, MatElement(_INT8, b""), *values])

    @property
    def kind(self) -> int:
        return int(struct.unpack_from(f"{self.order}I", self.parts[0].content)[0] & 0xFF)

    @property
    def is_text(self) -> bool:
        return self.kind == _CHAR

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.frombuffer(self.parts[1].content, f"{self.order}i4").tolist())

    @property
    def name(self) -> str:
        return bytes(self.parts[2].content).decode("latin-1")

    @property
    def fields(self) -> list[str]:
        if self.kind != _STRUCT:
            return []
        (width,) = struct.unpack(f"{self.order}i", self.parts[3].content)
        names = bytes(self.parts[4].content).decode("latin-1")
        return [names[k : k + width].partition("\0")[0] for k in range(0, len(names), width or 1)]

    @property
    def values(self) -> list[MatElement]:
        """Of a struct array, in the order that `of_rows` takes."""
        return self.parts[5:]

    def element(self, name: str = "") -> MatElement:
        parts = [*self.parts[:2], MatElement(_INT8, name.encode("latin-1")), *self.parts[3:]]
        return MatElement(_MATRIX, _join(parts, self.order))

    def text(self) -> str:
        """A matrix of characters, with a line for each row."""
        if 0 in self.shape:
            return ""
        kind, content = self.parts[3]
        flat, rows = bytes(content).decode(_codec(kind, self.order), "replace"), self.shape[0]
        return "\n".join(flat[row::rows] for row in range(rows))

    def numbers(self) -> np.ndarray:
        """A flat copy, in its class's type: MATLAB may store whole numbers in a smaller one."""
        stored = np.frombuffer(self.parts[3].content, self.order + _DTYPES[self.parts[3].type])
        return stored.astype(self.order + _DTYPES[_TYPES[self.kind]])

    def with_numbers(self, numbers: np.ndarray) -> "MatArray":
        """The array with other values, which are of its own class or else doubles."""
        is_double = numbers.dtype == f"{self.order}f8"
        values = MatElement(_TYPES[_DOUBLE if is_double else self.kind], numbers.view("u1").data)
        if is_double and self.kind != _DOUBLE:
            return self.of_class(_DOUBLE, self.shape, [values], self.order)
        return MatArray(self.order, [*self.parts[:3], values, *self.parts[4:]])


def _codec(kind: int, order: str) -> str:
    wide = _CODECS[kind] in ("utf-16", "utf-32")
    return _CODECS[kind] + ({"<": "-le", ">": "-be"}[order] if wide else "")


@dataclass
class MatFile:
    """The fields of a dataset: those of the struct `EEG`, or else the file's variables."""

    header: bytes
    order: str
    stored: list[tuple[int, MatElement]]  # the variables as they lie in the file, by position
    variables: dict[str, tuple[int, MatArray]] = field(default_factory=dict)  # with their places

    @classmethod
    def read(cls, path: Path) -> Self:
        content = memoryview(path.read_bytes())
        order = "<" if content[_HEADER - 2 : _HEADER] == b"IM" else ">"
        self = cls(bytes(content[:_HEADER]), order, list(_split(content[_HEADER:], order)))
        for place, (_, element) in enumerate(self.stored):
            if element.type == _COMPRESSED:
                element = next(_split(zlib.decompress(element.content), order))[1]
            matrix = MatArray.parse(element, order)
            if matrix.kind in (_CELL, _STRUCT, _CHAR, *_TYPES):  # an object's parts differ
                self.variables[matrix.name] = place, matrix
        return self

    def get(self, name: str) -> MatArray | None:
        if "EEG" in self.variables:
            return _within(self.variables["EEG"][1], name)
        return self.variables[name][1] if name in self.variables else None

    def write(self, changed: Mapping[str, MatArray], path: Path) -> None:
        if "EEG" in self.variables:
            changed = {"EEG": _with_fields(self.variables["EEG"][1], changed)}
        stored = list(self.stored)
        for name, matrix in changed.items():
            if name not in self.variables:
                continue
            place, element = self.variables[name][0], matrix.element(name)
            position, old = stored[place]
            if old.type == _COMPRESSED:
                element = MatElement(_COMPRESSED, zlib.compress(_join([element], self.order), 1))
            stored[place] = position, element
        new = [
            (-1, one.element(name)) for name, one in changed.items() if name not in self.variables
        ]
        (subsystem,) = struct.unpack(f"{self.order}Q", self.header[_SUBSYSTEM])
        # The objects' data stays last, and the header says where it now lies.
        ordered = sorted(stored + new, key=lambda one: one[0] + _HEADER == subsystem)
        with path.open("wb") as file:
            file.write(self.header)
            for position, element in ordered:
                if position + _HEADER == subsystem:
                    here = file.tell()
                    file.seek(_SUBSYSTEM.start)
                    file.write(struct.pack(f"{self.order}Q", here))
                    file.seek(here)
                file.write(_join([element], self.order))


def _within(eeg: MatArray, name: str) -> MatArray | None:
    """Some files have their `EEG` inside another."""
    values = dict(zip(eeg.fields, eeg.values, strict=True))
    if "EEG" in values:
        return _within(MatArray.parse(values["EEG"], eeg.order), name)
    return MatArray.parse(values[name], eeg.order) if name in values else None


def _with_fields(eeg: MatArray, changed: Mapping[str, MatArray]) -> MatArray:
    values = dict(zip(eeg.fields, eeg.values, strict=True))
    if "EEG" in values:
        changed = {"EEG": _with_fields(MatArray.parse(values["EEG"], eeg.order), changed)}
    values |= {name: matrix.element() for name, matrix in changed.items()}
    return MatArray.of_rows(list(values), list(values.values()), (1, 1), eeg.order)


def get_hdf5_text(group: Any, name: str) -> str:
    if name not in group or group[name].attrs.get("MATLAB_empty"):
        return ""
    rows = np.atleast_2d(group[name][()].T).astype("<u2")
    return "\n".join(row.tobytes().decode("utf-16-le", "replace") for row in rows)


def put_hdf5_text(group: Any, name: str, text: str) -> None:
    import h5py

    if name in group:
        del group[name]
    elif "MATLAB_fields" in group.attrs:  # a struct lists its fields, each as an array of bytes
        listed = [*group.attrs["MATLAB_fields"], np.frombuffer(name.encode(), "S1")]
        group.attrs["MATLAB_fields"] = np.fromiter(listed, object).view(h5py.vlen_dtype("S1"))
    stored = group.create_dataset(
        name, data=np.frombuffer(text.encode("utf-16-le"), "<u2")[:, None]
    )
    stored.attrs["MATLAB_class"], stored.attrs["MATLAB_int_decode"] = np.bytes_("char"), np.int32(2)
