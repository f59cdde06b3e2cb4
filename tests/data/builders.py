"""Small datasets on disk, in the layouts that the loaders read."""

import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import av
import h5py
import numpy as np
from PIL import Image

from cmc_eval.data.content import undecoded
from cmc_eval.files.cells import read_bytes


def noise(seed=0, size=(12, 8)):
    return np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)


def encoded(image, format="PNG", orientation=None, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def write(root, files):
    """`files` maps relative paths to bytes or text; a list of paths gets a different picture each."""
    if not isinstance(files, dict):
        files = {name: encoded(noise(seed)) for seed, name in enumerate(files)}
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(root)


def files_in(folder, prefix=""):
    return {f"{prefix}{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def zipped(files, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, mode="w", **options):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode, **options) as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def video(frames, format="avi", codec="mpeg4", rotation=None, **options):
    """A clip whose frame number n is a flat grey of 10 n, on a left half that is always white."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format, options) as container:
        stream = container.add_stream(codec, rate=25, width=64, height=32, pix_fmt="yuv420p")
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(frames):
            pixels = np.full((32, 64, 3), 10 * number % 250, np.uint8)
            pixels[:, :32] = 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return buffer.getvalue()


def frame_numbers(frames):
    return np.rint(frames[..., 16, 48, 0] / 10).astype(int).tolist()


def contents(data):
    """Every row, with files as their bytes, for comparing datasets."""
    return {
        name: [
            {key: read_bytes(cell) if isinstance(cell, dict) else cell for key, cell in row.items()} for row in split
        ]
        for name, split in undecoded(data).items()
    }


def write_nyu(folder, real_data, frames=4):
    """The official NYU-Depth-V2 files, from shared frames. Returns the images, depths and raw labels written.

    The shared masks have 13 classes, so each class is stored as a raw label that the real maps send to it.
    """
    raw_label = np.array([0, 157, 85, 4, 5, 11, 3, 2, 64, 83, 19, 172, 21, 59], np.uint16)
    source = real_data / "nyu_folder" / "test"
    stems = sorted(path.stem for path in (source / "images").iterdir())[:frames]

    def stack(kind, suffix):
        opened = (Image.open(source / kind / f"{stem}{suffix}") for stem in stems)
        return np.stack([np.asarray(image.resize((640, 480), Image.Resampling.NEAREST)) for image in opened])

    images, labels = stack("images", ".jpg"), raw_label[stack("masks", ".png")]
    depths = stack("depth", ".png").astype(np.float32) / 40 + 0.7
    folder.mkdir(parents=True, exist_ok=True)
    with h5py.File(folder / "nyu_depth_v2_labeled.mat", "w", userblock_size=512) as file:
        file["images"] = images.transpose(0, 3, 2, 1)
        file["depths"] = depths.transpose(0, 2, 1)
        file["rawDepths"] = np.where(depths < 3, depths, 0).transpose(0, 2, 1)
        file["labels"] = labels.transpose(0, 2, 1)
    for table in (real_data / "nyu_meta").glob("*.mat"):
        shutil.copyfile(table, folder / table.name)
    return images, depths, labels


def notes_of(facts):
    return tuple(finding.message for finding in facts.findings)
