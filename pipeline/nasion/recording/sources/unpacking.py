"""Plain copies of what MNE cannot read in stretches, or by its name: gzip, zip and odd names."""

import shutil
import weakref
import zipfile
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory, mkdtemp

from nasion.errors import InputError
from nasion.files import sync
from nasion.recording.formats import fif

UNPACKED = ".unpacked"


class Scratch:
    """Where the copies go: into an upload, to be removed with it, or into a temporary folder
    that lasts as long as this object does."""

    def __init__(self, upload: Path | None) -> None:
        self._upload = upload
        self.temporary: Path | None = None

    def folder(self, name: str, fill: Callable[[Path], object]) -> Path:
        """A folder filled by `fill`, unless an earlier call has made it."""
        if self._upload is None and self.temporary is None:
            self.temporary = Path(mkdtemp(prefix="nasion-"))
            weakref.finalize(self, shutil.rmtree, self.temporary, ignore_errors=True)
        root = self.temporary or Path(str(self._upload), UNPACKED)
        if not (folder := root / name).exists():
            root.mkdir(exist_ok=True)
            with TemporaryDirectory(dir=root) as outer:
                draft = Path(outer, name)
                draft.mkdir()
                fill(draft)
                if self._upload:
                    for file in [*draft.iterdir(), draft]:
                        sync(file)
                try:
                    draft.rename(folder)
                except OSError:
                    if not folder.exists():  # else another process came first
                        raise
        return folder

    def __deepcopy__(self, memo: dict) -> "Scratch":
        return self

    def plain_fif(self, path: Path) -> Path:
        name = f"{path.stem}.fif" if path.stem[-4:].lower() != ".fif" else path.stem

        def copy(folder: Path) -> None:
            with fif.open_plain(path) as source, (folder / name).open("wb") as target:
                shutil.copyfileobj(source, target)

        return self.folder(f"fif-{path.stem}"[:100], copy) / name

    def unzipped(self, path: Path) -> Path:
        """Members by their bare names, so that none can land elsewhere."""

        def extract(folder: Path) -> None:
            with zipfile.ZipFile(path) as archive:
                for member in archive.infolist():
                    name = PureWindowsPath(member.filename).name
                    if member.is_dir() or name.startswith(".") or not name:
                        continue
                    if (folder / name).exists():
                        raise InputError(f"{path.name} holds {name!r} twice. Zip one recording.")
                    with archive.open(member) as source, (folder / name).open("wb") as target:
                        shutil.copyfileobj(source, target)

        return self.folder("zip", extract)

    def as_mff(self, members: list[Path]) -> Path:
        def gather(folder: Path) -> None:
            for member in members:
                try:
                    (folder / member.name).hardlink_to(member)
                except OSError:
                    shutil.copyfile(member, folder / member.name)

        return self.folder("recording.mff", gather)
