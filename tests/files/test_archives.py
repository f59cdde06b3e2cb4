import io
import os
import shutil
import struct
import tarfile
import zipfile
import zlib

import pytest
import rarfile

from cmc_eval.errors import InputError
from cmc_eval.files import archives
from cmc_eval.files.archives import unpack, unpacked
from tests.data.builders import files_in, noise, tarred, write, zipped
from tests.space.uploads import legacy_zip

FILES = {"a/one.txt": noise(1, (40, 40)).tobytes(), "b/café two.txt": noise(2, (40, 40)).tobytes()}
PACKERS = {"x.zip": zipped, "x.tar": tarred, "x.tar.gz": lambda files: tarred(files, "w:gz")}


def unpack_bytes(tmp_path, name, content, **options):
    return files_in(unpack(write(tmp_path, {name: content}) / name, tmp_path / "deep" / "out", **options))


@pytest.mark.parametrize("name", PACKERS)
def test_files_come_out_and_junk_does_not(tmp_path, name):
    junk = {"__MACOSX/a/._one.txt": b"x", "a/.DS_Store": b"x", "a/Thumbs.db": b"x"}
    assert unpack_bytes(tmp_path, name, PACKERS[name](FILES | junk)) == FILES


def test_names_from_windows_and_macos(tmp_path):
    unflagged_utf8 = zipped({"cafXX.txt": b"1", "a\\b.txt": b"2"}).replace(b"cafXX", "café".encode())
    assert unpack_bytes(tmp_path, "x.zip", unflagged_utf8) == {"café.txt": b"1", "a/b.txt": b"2"}


@pytest.mark.parametrize("name", PACKERS)
@pytest.mark.parametrize("member", ["../escaped", "a/../../escaped", "..\\escaped", "{tmp}/escaped", "C:\\escaped"])
def test_nothing_is_written_outside(tmp_path, name, member):
    with pytest.raises(InputError, match="outside its folder"):
        unpack_bytes(tmp_path, name, PACKERS[name](FILES | {member.format(tmp=tmp_path): b"x"}))
    assert list(files_in(tmp_path)) == [name]


def test_a_link_is_refused(tmp_path):
    buffer, link = io.BytesIO(), tarfile.TarInfo("up")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(link)
    with pytest.raises(InputError, match="a link"):
        unpack_bytes(tmp_path, "x.tar", buffer.getvalue())


@pytest.mark.parametrize("limit", [{"max_bytes": 100_000}, {"max_files": 1}])
def test_limits(tmp_path, limit):
    with pytest.raises(InputError, match="more than the limit"):
        unpack_bytes(tmp_path, "x.zip", zipped({"a": bytes(10**6), "b": b""}, zipfile.ZIP_DEFLATED), **limit)
    assert list(files_in(tmp_path)) == ["x.zip"]


@pytest.mark.parametrize("name", PACKERS)
@pytest.mark.parametrize("kept", [0, 700, 5632, 5700, 8000])  # 5,632 bytes end a tar's first file exactly
def test_a_truncated_archive_leaves_nothing(tmp_path, name, kept):
    with pytest.raises(InputError, match=name):
        unpack_bytes(tmp_path, name, PACKERS[name](FILES)[:kept])
    assert list(files_in(tmp_path)) == [name]


def test_a_truncated_rar_is_refused(tmp_path, real_data):
    with pytest.raises(InputError, match=r"x\.rar"):
        unpack_bytes(tmp_path, "x.rar", (real_data / "hmdb51_rar" / "hmdb51_org.rar").read_bytes()[:1_500_000])


def test_a_missing_rar_tool_is_named(tmp_path, real_data, monkeypatch):
    def no_tool(*args):
        raise rarfile.RarCannotExec("Cannot find working tool")

    monkeypatch.setattr(rarfile.RarFile, "open", no_tool)  # the shared archives are stored, and need none
    with pytest.raises(InputError, match="Install unrar, unar or bsdtar"):
        unpack(real_data / "hmdb51_rar" / "hmdb51_org.rar", tmp_path / "out")


def test_a_folder_with_files_is_not_replaced(tmp_path):
    write(tmp_path, {"deep/out/mine.txt": "mine"})
    with pytest.raises(InputError, match="not an empty folder"):
        unpack_bytes(tmp_path, "x.zip", zipped(FILES))


def test_the_cache_survives_an_interruption_and_follows_changes(tmp_path, monkeypatch):
    archive = write(tmp_path, {"x.zip": zipped(FILES)}) / "x.zip"

    def interrupt(budget):
        budget.file_count += 1
        if budget.file_count == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(archives._UnpackingBudget, "count_file", interrupt)
        unpacked(archive)
    assert files_in(unpacked(archive)) == FILES
    archive.write_bytes(zipped({"new": b"1"}))
    assert files_in(unpacked(archive)) == {"new": b"1"}


def compressed_rar(files):
    """RAR 2.9's Huffman method, with no matches: bytes below 255 are their own codes, and nine ones end a file."""

    def block(kind, flags, body):
        header = struct.pack("<BHH", kind, flags, 7 + len(body)) + body
        return struct.pack("<H", zlib.crc32(header) & 0xFFFF) + header

    content = b"Rar!\x1a\x07\x00" + block(0x73, 0, bytes(6))
    for name, data in files.items():
        lengths = [4] * 16 + [0] * 4 + [8] * 255 + [9] * 2 + [0] * 147
        bits = "00" + "".join(f"{each:04b}" for each in lengths) + "".join(f"{byte:08b}" for byte in data) + "1" * 9
        bits += "0" * (64 - len(bits) % 8)
        packed = int(bits, 2).to_bytes(len(bits) // 8)
        sizes = struct.pack(
            "<IIBIIBBHI", len(packed), len(data), 3, zlib.crc32(data), 1 << 21 | 1 << 16, 29, 0x33, len(name), 0o100644
        )
        content += block(0x74, 0x8000, sizes + name.encode()) + packed
    return content + block(0x7B, 0x4000, b"")


@pytest.mark.skipif(not shutil.which("bsdtar"), reason="needs bsdtar")
@pytest.mark.parametrize("is_large", [False, True])  # rarfile then names the member on the command line
def test_a_compressed_rar_with_bsdtar_alone(tmp_path, monkeypatch, is_large):
    for tool in ("UNRAR_TOOL", "UNAR_TOOL", "SEVENZIP_TOOL", "SEVENZIP2_TOOL"):
        monkeypatch.setattr(rarfile, tool, "absent")
    monkeypatch.setattr(rarfile, "CURRENT_SETUP", None)
    monkeypatch.setattr(rarfile, "USE_EXTRACT_HACK", not is_large)
    files = {"-a [1].avi": b"first" * 9, "-a 1.avi": b"second"}
    assert files_in(unpack(write(tmp_path, {"x.rar": compressed_rar(files)}) / "x.rar", tmp_path / "out")) == files


@pytest.mark.parametrize("encoding", ["cp932", "gbk"])
def test_names_in_an_unstated_encoding_stay_apart_and_are_warned_of(tmp_path, encoding, caplog):
    archive = legacy_zip(tmp_path / "x.zip", {"表/1.png": b"1", "猫/1.png": b"2"}, encoding)
    assert sorted(path.read_bytes() for path in unpacked(archive, tmp_path).glob("*/1.png")) == [b"1", b"2"]
    assert "pack it again with UTF-8 names" in caplog.text


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "a/one.txt").unlink(),
        lambda folder: (folder / "a/one.txt").write_bytes(bytes(len(FILES["a/one.txt"]))),
        lambda folder: (folder / "a/one.txt").rename(folder / "b/one.txt"),
        lambda folder: (folder / "a/tmp.txt").write_text("added"),
    ],
)
def test_a_copy_that_changed_in_the_cache_is_unpacked_again(tmp_path, damage):
    archive = write(tmp_path, {"x.zip": zipped(FILES)}) / "x.zip"
    damage(unpacked(archive))
    assert files_in(unpacked(archive)) == FILES


def test_a_copy_that_was_only_touched_is_kept(tmp_path, monkeypatch):
    archive = write(tmp_path, {"x.zip": zipped(FILES)}) / "x.zip"
    (unpacked(archive) / "a/one.txt").touch()
    monkeypatch.setattr(archives, "unpack", lambda *_, **__: pytest.fail("it was unpacked again"))
    assert files_in(unpacked(archive)) == FILES


def test_an_archive_replaced_at_the_same_size_and_time_is_unpacked_again(tmp_path):
    archive = write(tmp_path, {"x.tar": tarred({"a": b"1"})}) / "x.tar"
    times = archive.stat()
    unpacked(archive)
    archive.write_bytes(tarred({"a": b"2"}))
    os.utime(archive, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert files_in(unpacked(archive)) == {"a": b"2"}


@pytest.mark.parametrize("name", PACKERS)
def test_what_the_disk_cannot_hold_is_refused_before_any_file_is_written(tmp_path, monkeypatch, name):
    usage, size = shutil.disk_usage(tmp_path), sum(map(len, FILES.values()))
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"the disk has .* free.*--cache-dir"):
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=size - 1))
        patch.setattr(archives._UnpackingBudget, "count_file", lambda *_, **__: pytest.fail("unpacking began"))
        unpack_bytes(tmp_path, name, PACKERS[name](FILES))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=size))
    assert unpack_bytes(tmp_path, name, PACKERS[name](FILES)) == FILES


def test_a_compressed_tar_too_large_to_list_first_stops_before_the_disk_is_full(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(archives, "_MOST_BYTES_READ_TWICE", 0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10_000))
    with pytest.raises(InputError, match="the disk has"):
        unpack_bytes(tmp_path, "x.tgz", tarred({"a": bytes(6000), "b": bytes(6000)}, "w:gz"))
