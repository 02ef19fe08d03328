"""Plain copies of what MNE cannot read in stretches, or by its name: gzip, zip and odd names."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from nasion.atomic import TemporaryFolder, link_or_copy, replacing

UNPACKED = ".unpacked"
COPIES = "nasion_copies"  # a key in a lazy Raw's reader state


class Copies:
    """They go into the upload, to be removed with it, or else last as long as this object does."""

    def __init__(self, upload: Path | None, of_zip: Path | None = None) -> None:
        """`of_zip` keeps one zip's copies apart from those of the upload's other files."""
        self._upload, self._of_zip = upload, of_zip
        self._temporary: TemporaryFolder | None = None

    @property
    def are_temporary(self) -> bool:
        return self._temporary is not None

    def folder(self, name: str, fill: Callable[[Path], object]) -> Path:
        """A folder filled by `fill`, unless an earlier call has made it."""
        if not (folder := self._root() / name).exists():
            with replacing(folder) as draft:
                draft.mkdir()
                fill(draft)
        return folder

    def gathered(self, name: str, files: Mapping[str, Path]) -> Path:
        """A folder that holds just these files, under these names."""

        def gather(folder: Path) -> None:
            for new_name, file in files.items():
                (folder / new_name).parent.mkdir(parents=True, exist_ok=True)
                link_or_copy(file, folder / new_name)

        return self.folder(name, gather)

    def _root(self) -> Path:
        if self._upload:
            # Level by level, so that an upload that has been deleted is not made again.
            (root := self._upload / UNPACKED).mkdir(exist_ok=True)
            if self._of_zip:
                (root := root / f"of-{self._of_zip.name}"[:100]).mkdir(exist_ok=True)
            return root
        self._temporary = self._temporary or TemporaryFolder()
        return self._temporary.path

    def __deepcopy__(self, memo: object) -> Self:
        return self
