"""Lists the files in a zip, tar or RAR archive, whatever its name says that it is."""

import contextlib
import os
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import rarfile

from cmc_eval.errors import InputError

CHUNK_BYTES = 1 << 20
_ENCRYPTED_FLAG = 0x1
_UTF8_NAME_FLAG = 0x800


class ArchiveMember(NamedTuple):
    name: str
    size: int  # as the archive declares it
    open: Callable[[], Any]


def archive_members(archive: Path) -> Generator[ArchiveMember, None, None]:
    """Yield each file of the archive. It can be opened until the next is asked for."""
    with archive.open("rb") as stream:
        magic = stream.read(4)
    if magic == b"Rar!":
        yield from _rar_members(archive)
    elif magic.startswith(b"PK"):
        yield from _zip_members(archive)
    elif tarfile.is_tarfile(archive):
        yield from _tar_members(archive)
    else:
        raise InputError(f"{archive.name} is not a zip, tar or RAR archive. If it was downloaded, get it again.")


def guessed_names(archive: Path) -> list[str]:
    """Return the names in a zip whose encoding had to be guessed. Other archives have none."""
    with archive.open("rb") as stream:
        if stream.read(2) != b"PK":
            return []
    with zipfile.ZipFile(archive) as zip_file:
        return [_western_name(member) for member in zip_file.infolist() if _known_name(member) is None]


def require_end_marker(tar: tarfile.TarFile) -> None:
    """Refuse a tar that was read to its end and lacks the marker. tarfile takes a cut or damaged header for that."""
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it ends early")


def _zip_members(archive: Path) -> Iterator[ArchiveMember]:
    with zipfile.ZipFile(archive) as zip_file:
        if any(member.flag_bits & _ENCRYPTED_FLAG for member in zip_file.infolist()):
            raise _needs_password(archive)
        for member in zip_file.infolist():
            name = _known_name(member) or _western_name(member)
            if stat.S_ISLNK(member.external_attr >> 16):
                raise _not_a_file(archive, name)
            if not _is_folder_name(name):
                yield ArchiveMember(name, member.file_size, partial(zip_file.open, member))


def _known_name(member: zipfile.ZipInfo) -> str | None:
    """Return the member's name if it is UTF-8.

    Otherwise it is in a code page of Windows, which a zip does not state and a few letters do not reveal.
    """
    if member.flag_bits & _UTF8_NAME_FLAG:
        return member.filename
    try:
        return member.filename.encode("cp437").decode("utf-8")  # macOS writes UTF-8 and does not say so
    except UnicodeError:
        return None


def _western_name(member: zipfile.ZipInfo) -> str:
    if "/" not in member.filename:
        return member.filename
    # The second byte of a Japanese or Chinese letter may be a backslash's, and must not start a folder.
    return re.sub(r"(?<=[^ -~])\\", "_", member.filename)


def _rar_members(archive: Path) -> Iterator[ArchiveMember]:
    with _open_rar(archive) as rar_file:
        if rar_file.needs_password():
            raise _needs_password(archive)
        for member in rar_file.infolist():
            if member.is_symlink():
                raise _not_a_file(archive, member.filename)
            if not _is_folder_name(member.filename):
                yield ArchiveMember(member.filename, member.file_size, partial(rar_file.open, member))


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


def _tar_members(archive: Path) -> Iterator[ArchiveMember]:
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.isfile() or member.islnk():  # a hard link is read from its twin in the archive
                yield ArchiveMember(member.name, member.size, partial(tar.extractfile, member))
            elif not member.isdir():
                raise _not_a_file(archive, member.name)
        require_end_marker(tar)
        while tar.fileobj.read(CHUNK_BYTES):  # gzip verifies its checksum only at the very end
            pass


def _is_folder_name(name: str) -> bool:
    return name.endswith(("/", "\\"))


def _needs_password(archive: Path) -> InputError:
    return InputError(f"{archive.name} needs a password. Unpack it yourself and give the folder.")


def _not_a_file(archive: Path, name: str) -> InputError:
    return InputError(f"{archive.name} holds {name!r}, a link or a device. Pack the files themselves.")
