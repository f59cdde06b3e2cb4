"""Unpacks zip, tar and RAR archives, never outside the target folder and never by halves."""

import contextlib
import os
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import rarfile
import xxhash
from tqdm.auto import tqdm

from cmc_eval.errors import InputError, explained
from cmc_eval.files.archive_members import CHUNK_BYTES, archive_members, guessed_names, require_end_marker
from cmc_eval.files.atomic import staged
from cmc_eval.files.cache_root import cache_root
from cmc_eval.files.disk import free_bytes, shown_size
from cmc_eval.files.listing import is_junk, list_files, walk_files
from cmc_eval.files.seals import sealed
from cmc_eval.findings import info, report

_ARCHIVE_SUFFIX = re.compile(r"\.(zip|rar|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_HIDDEN_PER_FILE = 20  # they are not unpacked, but passing over them takes time
_MOST_BYTES_READ_TWICE = 256 << 20


@dataclass
class _UnpackingBudget:
    """Counts what is really written: the sizes that an archive declares may be false."""

    archive: Path
    max_bytes: int | None
    max_files: int | None
    byte_count: int = 0
    file_count: int = 0
    hidden_count: int = 0

    def count_bytes(self, count: int) -> None:
        self.byte_count += count
        if self.max_bytes is not None and self.byte_count > self.max_bytes:
            raise InputError(f"{self.archive.name} unpacks to more than the limit of {self.max_bytes:,} bytes.")

    def count_file(self) -> None:
        self.file_count += 1
        if self.max_files is not None and self.file_count > self.max_files:
            raise InputError(f"{self.archive.name} holds more than the limit of {self.max_files:,} files.")

    def count_hidden_file(self) -> None:
        self.hidden_count += 1
        if self.max_files is None:
            return
        max_hidden = _HIDDEN_PER_FILE * self.max_files
        if self.hidden_count > max_hidden:
            raise InputError(f"{self.archive.name} holds more than {max_hidden:,} hidden files. Pack it without them.")


def is_archive(path: str | os.PathLike[str]) -> bool:
    return _ARCHIVE_SUFFIX.search(os.fspath(path)) is not None


def list_archives(folder: Path) -> list[Path]:
    return [path for path in list_files(folder) if is_archive(path)]


def unpack(
    archive: Path, target: Path, *, nested: bool = False, max_bytes: int | None = None, max_files: int | None = None
) -> Path:
    """Unpack `archive` as the folder `target`, which must be new or empty. Junk and hidden files are left out.

    With `nested`, each archive inside is replaced by its contents, one level deep.
    """
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"Cannot unpack into {target}: it is not an empty folder.")
    budget = _UnpackingBudget(archive, max_bytes, max_files)
    progress = tqdm(desc=f"Unpacking {archive.name}", unit="B", unit_scale=True, delay=2, leave=False)
    with staged(target) as draft, progress:
        draft.mkdir()
        _extract(archive, draft, budget, progress)
        if nested:
            inner_archives = [Path(path) for path in walk_files(draft) if is_archive(path)]
            for inner_archive in inner_archives:
                _extract(inner_archive, inner_archive.parent / _stem(inner_archive), budget, progress)
                inner_archive.unlink()
    return target


def unpacked(archive: Path, cache_dir: str | os.PathLike[str] | None = None, *, nested: bool = False) -> Path:
    """Return the folder in the cache that holds the contents of `archive` as it is now.

    A copy that has lost, gained or changed files is unpacked again.
    """
    source = archive.resolve()
    with explained(f"Cannot read {archive}", "Restore the file."):
        status = source.stat()
    # The key only places the copy. Its seal tells whether it is still this archive's.
    identity = f"{source} {status.st_size} {status.st_mtime_ns} {archive.name} {nested}"
    key = xxhash.xxh3_64_hexdigest(os.fsencode(identity))
    name = _stem(archive)
    if not name or is_junk(name):  # the seal passes over hidden names
        name = "archive"
    with sealed(cache_root(cache_dir).absolute() / "unpacked" / key, source=source) as folder:
        target = folder / name
        if not target.is_dir():
            unpack(archive, target, nested=nested)
    for note in notes_on_names(archive):
        report(info("archive_names", note))
    return target


def notes_on_names(archive: Path) -> list[str]:
    """Return a note if the encoding of the names in an unpacked archive had to be guessed, and else none."""
    with _explaining_damage(archive.name):
        names = guessed_names(archive)
    if not names:
        return []
    return [
        f"{archive.name} does not say in which language's encoding its names are, so they are read as Western ones, "
        f"such as {names[0]!r}. If that is garbled, pack it again with UTF-8 names, as 7-Zip does with cu=on."
    ]


def tar_members(stream: IO[bytes], name: str) -> Iterator[tarfile.TarInfo]:
    """Yield the files of the uncompressed tar that starts at the stream's position, with their offsets in it."""
    with _explaining_damage(name), tarfile.open(fileobj=stream, mode="r:") as tar:
        members = [member for member in tar if member.isfile() and not is_junk(member.name.rpartition("/")[2])]
        require_end_marker(tar)
    yield from members


def _stem(archive: Path) -> str:
    return _ARCHIVE_SUFFIX.sub("", archive.name)


@contextlib.contextmanager
def _explaining_damage(name: str) -> Iterator[None]:
    with explained(f"Cannot unpack {name}", "If it is damaged or incomplete, get it again."):
        try:
            yield
        except rarfile.RarCannotExec as error:
            raise InputError(
                f"Unpacking {name} needs a RAR tool. Install unrar, unar or bsdtar "
                "(`apt install unar`, `brew install unar`), or unpack it yourself and give the folder."
            ) from error


def _extract(archive: Path, folder: Path, budget: _UnpackingBudget, progress: tqdm) -> None:
    free = free_bytes(folder)
    if budget.max_bytes is None or budget.max_bytes > free:
        _require_room(archive, _declared_size(archive, free), free)
    declared_so_far = 0
    with _explaining_damage(archive.name), contextlib.closing(archive_members(archive)) as members:
        for member in members:
            parts = _path_parts(archive, member.name)
            if any(is_junk(part) for part in parts):
                budget.count_hidden_file()
                continue
            budget.count_file()
            declared_so_far += member.size
            if budget.max_bytes is None:
                _require_room(archive, declared_so_far, free)
            path = folder.joinpath(*parts)
            if path.exists():
                raise InputError(f"{archive.name} holds {member.name!r} twice. Pack it again.")
            path.parent.mkdir(parents=True, exist_ok=True)
            with member.open() as source, path.open("xb") as copy:
                while chunk := source.read(CHUNK_BYTES):
                    budget.count_bytes(len(chunk))
                    progress.update(copy.write(chunk))


def _path_parts(archive: Path, name: str) -> list[str]:
    """Return the folders and the file name of a member. One that would lie outside the target is refused."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    is_absolute = not parts or name.startswith(("/", "\\")) or re.fullmatch("[A-Za-z]:", parts[0])
    if is_absolute or ".." in parts:
        raise InputError(f"{archive.name} holds {name!r}, which would be written outside its folder.")
    return parts


def _declared_size(archive: Path, enough: float) -> int:
    """Return the bytes that an archive unpacks to, counted until they pass `enough`.

    A compressed tar is listed only by reading all of it, so a large one gives its own size, which is the least.
    """
    packed_size = archive.stat().st_size
    is_compressed_tar = not archive.name.lower().endswith((".zip", ".rar", ".tar"))
    if is_compressed_tar and packed_size > _MOST_BYTES_READ_TWICE:
        return packed_size
    total = 0
    with _explaining_damage(archive.name), contextlib.closing(archive_members(archive)) as members:
        for member in members:
            total += member.size
            if total > enough:
                break
    return total


def _require_room(archive: Path, needed: int, free: float) -> None:
    if needed > free:
        raise InputError(
            f"{archive.name} unpacks to {shown_size(needed)} or more, and the disk has {shown_size(free)} free. "
            "Free some space, or give a --cache-dir on another disk."
        )
