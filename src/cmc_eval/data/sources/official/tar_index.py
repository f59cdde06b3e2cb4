"""Where each image lies in an uncompressed tar, or in a tar of tars, so that it is read in place."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import fsspec
from tqdm.auto import tqdm

from cmc_eval.data.source import CacheDir, short_hash
from cmc_eval.files.archives import tar_members
from cmc_eval.files.atomic import write_text
from cmc_eval.files.cache_root import cache_root
from cmc_eval.files.cells import SLICE_PROTOCOL, open_source, slice_path
from cmc_eval.files.listing import IMAGE_SUFFIXES, file_stamp, suffix
from cmc_eval.files.seals import sealed


class SliceFileSystem(fsspec.AbstractFileSystem):
    """Lets `datasets` itself decode an image cell whose path is a slice of a tar."""

    protocol = SLICE_PROTOCOL

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path

    def _open(self, path: str, mode: str = "rb", **options: Any) -> IO[bytes]:
        return open_source(path)


fsspec.register_implementation(SLICE_PROTOCOL, SliceFileSystem, clobber=True)


def images_in_tar(tar: Path, cache_dir: CacheDir) -> list[tuple[str, str]]:
    """Return each image's name in the tar, and a path that reads it."""
    cached = cache_root(cache_dir) / "tar_indexes" / short_hash(file_stamp(tar))
    with sealed(cached) as folder, tar.open("rb") as stream:
        index = folder / "members.json"
        if not index.exists():
            images = tqdm(_images(stream, str(tar)), desc=f"Indexing {tar.name}", unit="image", delay=2, leave=False)
            write_text(index, json.dumps(list(images)))
        members = json.loads(index.read_bytes())
    return [(name, slice_path(tar, offset, size, name.rpartition("/")[2])) for name, offset, size in members]


def _images(stream: IO[bytes], name: str, *, outermost: bool = True) -> Iterator[tuple[str, int, int]]:
    """Yield the name, the offset and the size of each image."""
    for member in tar_members(stream, name):
        if suffix(member.name) in IMAGE_SUFFIXES:
            yield member.name, member.offset_data, member.size
        elif outermost and suffix(member.name) == ".tar":
            stream.seek(member.offset_data)
            yield from _images(stream, f"{member.name} in {name}", outermost=False)
