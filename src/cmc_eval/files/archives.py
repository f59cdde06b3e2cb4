"""Unpacks zip, tar and RAR archives, never outside the target folder and never by halves."""

import contextlib
import os
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import rarfile
import xxhash
from tqdm.auto import tqdm

from cmc_eval.errors import InputError, explained
from cmc_eval.files.atomic import staged
from cmc_eval.files.cache_root import cache_root
from cmc_eval.files.disk import free_bytes, shown_size
from cmc_eval.files.listing import is_junk, list_files, walk_files
from cmc_eval.files.seals import sealed
from cmc_eval.findings import info, report

_ARCHIVE_NAME = re.compile(r"\.(zip|rar|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_CHUNK = 1 << 20
_UTF8_NAMES = 0x800
_HIDDEN_PER_FILE = 20  # they are not unpacked, but passing over them takes time
_MOST_BYTES_READ_TWICE = 256 << 20


class Member(NamedTuple):
    name: str
    size: int  # as the archive declares it
    open: Callable[[], Any]


@dataclass
class _Budget:
    """Counts what is really written: the sizes that an archive declares may be false."""

    archive: Path
    max_bytes: int | None
    max_files: int | None
    size: int = 0
    files: int = 0
    hidden: int = 0

    def spend(self, *, size: int = 0, files: int = 0, hidden: int = 0) -> None:
        self.size += size
        self.files += files
        self.hidden += hidden
        if self.max_files is not None and self.hidden > (most := _HIDDEN_PER_FILE * self.max_files):
            raise InputError(f"{self.archive.name} holds more than {most:,} hidden files. Pack it without them.")
        if self.max_bytes is not None and self.size > self.max_bytes:
            raise InputError(f"{self.archive.name} unpacks to more than the limit of {self.max_bytes:,} bytes.")
        if self.max_files is not None and self.files > self.max_files:
            raise InputError(f"{self.archive.name} holds more than the limit of {self.max_files:,} files.")


def is_archive(path: str | os.PathLike[str]) -> bool:
    return _ARCHIVE_NAME.search(os.fspath(path)) is not None


def unpack(
    archive: Path, target: Path, *, nested: bool = False, max_bytes: int | None = None, max_files: int | None = None
) -> Path:
    """Unpack `archive` as the folder `target`, which must be new or empty. Junk and hidden files are left out.

    With `nested`, each archive inside is replaced by its contents, one level deep.
    """
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"Cannot unpack into {target}: it is not an empty folder.")
    budget = _Budget(archive, max_bytes, max_files)
    progress = tqdm(desc=f"Unpacking {archive.name}", unit="B", unit_scale=True, delay=2, leave=False)
    with staged(target) as draft, progress:
        draft.mkdir()
        _extract(archive, draft, budget, progress)
        for inner in [Path(path) for path in walk_files(draft) if nested and is_archive(path)]:
            _extract(inner, inner.parent / _ARCHIVE_NAME.sub("", inner.name), budget, progress)
            inner.unlink()
    return target


def unpacked(archive: Path, cache_dir: str | os.PathLike[str] | None = None, *, nested: bool = False) -> Path:
    """The folder in the cache that holds the contents of `archive` as it is now.

    A copy that has lost, gained or changed files is unpacked again.
    """
    source = archive.resolve()
    with explained(f"Cannot read {archive}", "Restore the file."):
        status = source.stat()
    # The key only places the copy. Its seal tells whether it is still this archive's.
    described = f"{source} {status.st_size} {status.st_mtime_ns} {archive.name} {nested}"
    key = xxhash.xxh3_64_hexdigest(os.fsencode(described))
    with sealed(cache_root(cache_dir).absolute() / "unpacked" / key, source=source) as folder:
        # The seal passes over hidden names.
        name = _ARCHIVE_NAME.sub("", archive.name)
        target = folder / ("archive" if not name or is_junk(name) else name)
        if not target.is_dir():
            unpack(archive, target, nested=nested)
    for note in notes_on_names(archive):
        report(info("archive_names", note))
    return target


def list_archives(folder: Path) -> list[Path]:
    return [path for path in list_files(folder) if is_archive(path)]


def tar_members(stream: IO[bytes], name: str) -> Iterator[tarfile.TarInfo]:
    """The files of the uncompressed tar that starts at the stream's position, with their offsets in the stream."""
    with _damage_named(name), tarfile.open(fileobj=stream, mode="r:") as tar:
        members = [member for member in tar if member.isfile() and not is_junk(member.name.rpartition("/")[2])]
        _require_end_marker(tar)
    yield from members


@contextlib.contextmanager
def _damage_named(name: str) -> Iterator[None]:
    with explained(f"Cannot unpack {name}", "If it is damaged or incomplete, get it again."):
        try:
            yield
        except rarfile.RarCannotExec as error:
            raise InputError(
                f"Unpacking {name} needs a RAR tool. Install unrar, unar or bsdtar "
                "(`apt install unar`, `brew install unar`), or unpack it yourself and give the folder."
            ) from error


def _extract(archive: Path, folder: Path, budget: _Budget, progress: tqdm) -> None:
    free, needed = free_bytes(folder), 0
    if budget.max_bytes is None or budget.max_bytes > free:
        _require_room(archive, _declared_size(archive, free), free)
    with _damage_named(archive.name), contextlib.closing(_members(archive)) as members:  # type: ignore[type-var]
        for name, size, open_member in members:
            parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
            if not parts or name.startswith(("/", "\\")) or ".." in parts or re.fullmatch("[A-Za-z]:", parts[0]):
                raise InputError(f"{archive.name} holds {name!r}, which would be written outside its folder.")
            if any(map(is_junk, parts)):
                budget.spend(hidden=1)
                continue
            budget.spend(files=1)
            needed += size
            if budget.max_bytes is None:
                _require_room(archive, needed, free)
            path = folder.joinpath(*parts)
            if path.exists():
                raise InputError(f"{archive.name} holds {name!r} twice. Pack it again.")
            path.parent.mkdir(parents=True, exist_ok=True)
            with open_member() as source, path.open("xb") as copy:
                while chunk := source.read(_CHUNK):
                    budget.spend(size=len(chunk))
                    progress.update(copy.write(chunk))


def _declared_size(archive: Path, enough: float) -> int:
    """The bytes that an archive unpacks to, counted until they pass `enough`.

    A compressed tar is listed only by reading all of it, so a large one gives its own size, which is the least.
    """
    packed_size = archive.stat().st_size
    if packed_size > _MOST_BYTES_READ_TWICE and not archive.name.lower().endswith((".zip", ".rar", ".tar")):
        return packed_size
    total = 0
    with _damage_named(archive.name), contextlib.closing(_members(archive)) as members:  # type: ignore[type-var]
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


def _members(archive: Path) -> Iterator[Member]:
    with archive.open("rb") as stream:
        magic = stream.read(4)
    if magic == b"Rar!" or magic.startswith(b"PK"):
        yield from _listed_members(archive, is_rar=magic == b"Rar!")
    elif tarfile.is_tarfile(archive):
        yield from _tar_members(archive)
    else:
        raise InputError(f"{archive.name} is not a zip, tar or RAR archive. If it was downloaded, get it again.")


def _not_a_file(archive: Path, name: str) -> InputError:
    return InputError(f"{archive.name} holds {name!r}, a link or a device. Pack the files themselves.")


class _Bsdtar(rarfile.ToolSetup):
    """rarfile puts its `--` where bsdtar expects the archive, and passes names that bsdtar takes for patterns."""

    def open_cmdline(self, pwd: object, rarfn: str, filefn: str | None = None) -> list[str]:
        members = [re.sub(r"[][*?\\]", r"\\\g<0>", filefn)] if filefn else []
        return [rarfile.BSDTAR_TOOL, "-x", "--to-stdout", "-f", os.fspath(rarfn), "--", *members]


def _open_rar(archive: Path) -> rarfile.RarFile:
    with contextlib.suppress(rarfile.RarCannotExec):  # stored members need no tool
        if rarfile.tool_setup().setup is rarfile.BSDTAR_CONFIG:
            rarfile.CURRENT_SETUP = _Bsdtar(rarfile.BSDTAR_CONFIG)
    return rarfile.RarFile(archive, errors="strict")


def _listed_members(archive: Path, *, is_rar: bool) -> Iterator[Member]:
    """rarfile has zipfile's interface."""
    packed: Any = _open_rar(archive) if is_rar else zipfile.ZipFile(archive)
    with packed:
        if packed.needs_password() if is_rar else any(member.flag_bits & 1 for member in packed.infolist()):
            raise InputError(f"{archive.name} needs a password. Unpack it yourself and give the folder.")
        for member in packed.infolist():
            name = member.filename if is_rar else _known_name(member) or _western_name(member)
            if member.is_symlink() if is_rar else stat.S_ISLNK(member.external_attr >> 16):
                raise _not_a_file(archive, name)
            if not name.endswith(("/", "\\")):
                yield Member(name, member.file_size, partial(packed.open, member))


def _known_name(member: zipfile.ZipInfo) -> str | None:
    """None for a name in a code page of Windows, which a zip does not state and a few letters do not reveal."""
    try:
        # macOS writes UTF-8 and does not say so.
        return member.filename if member.flag_bits & _UTF8_NAMES else member.filename.encode("cp437").decode("utf-8")
    except UnicodeError:
        return None


def _western_name(member: zipfile.ZipInfo) -> str:
    # The second byte of a Japanese or Chinese letter may be a backslash's, and must not start a folder.
    return re.sub(r"(?<=[^ -~])\\", "_", member.filename) if "/" in member.filename else member.filename


def notes_on_names(archive: Path) -> list[str]:
    """For an archive that has been unpacked."""
    with archive.open("rb") as stream:
        if stream.read(2) != b"PK":
            return []
    with _damage_named(archive.name), zipfile.ZipFile(archive) as packed:
        unsure = [_western_name(member) for member in packed.infolist() if _known_name(member) is None]
    return [
        f"{archive.name} does not say in which language's encoding its names are, so they are read as Western ones, "
        f"such as {name!r}. If that is garbled, pack it again with UTF-8 names, as 7-Zip does with cu=on."
        for name in unsure[:1]
    ]


def _tar_members(archive: Path) -> Iterator[Member]:
    with tarfile.open(archive) as packed:
        for member in packed:
            if member.isfile() or member.islnk():  # a hard link is read from its twin in the archive
                yield Member(member.name, member.size, partial(packed.extractfile, member))
            elif not member.isdir():
                raise _not_a_file(archive, member.name)
        _require_end_marker(packed)
        while packed.fileobj.read(_CHUNK):  # gzip verifies its checksum only at the very end
            pass


def _require_end_marker(tar: tarfile.TarFile) -> None:
    # tarfile takes a cut or damaged header for the end of the archive.
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it ends early")
