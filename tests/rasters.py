"""Images with more than 8 bits or 3 bands, in the containers that people keep them in."""

import cv2
import numpy as np
import pydicom
import tifffile
import timm
import torch

from cmc_eval import FrozenEncoder

SUFFIXES = {"npy": ".npy", "npy first": ".npy", "png": ".png", "dicom": ".dcm"}


def save(stem, values, container):
    """`values` are (H, W, C). Returns the file."""
    path = stem.with_suffix(SUFFIXES.get(container, ".tif"))
    path.parent.mkdir(parents=True, exist_ok=True)
    first = np.ascontiguousarray(values.transpose(2, 0, 1))
    if container == "npy":
        np.save(path, values)
    elif container == "npy first":
        np.save(path, first)
    elif container == "png":
        cv2.imwrite(str(path), values[..., ::-1])
    elif container == "dicom":
        save_dicom(path, values[..., 0])
    elif values.shape[2] == 1:
        tifffile.imwrite(path, values[..., 0], compression="lzw" if container == "planar" else None)
    elif container == "interleaved":
        tifffile.imwrite(path, values, photometric="minisblack", planarconfig="contig", compression="lzw")
    elif container == "planar":
        tifffile.imwrite(path, first, photometric="minisblack", planarconfig="separate", byteorder=">")
    elif container == "pages":
        with tifffile.TiffWriter(path) as tiff:
            for band in first:
                tiff.write(band)
    else:
        assert container == "bare tiff"
        tifffile.imwrite(path, values, photometric="rgb" if values.shape[2] in (3, 4) else None)
    return path


def save_dicom(path, values, photometric="MONOCHROME2", bits=None, **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(np.ascontiguousarray(values), photometric, bits or 8 * values.itemsize)
    dataset.update(elements)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_classes(root, make, container, train=24, test=12):
    """`make(label, rng)` gives an image. Returns the test files, in the order of the test split."""
    rng = np.random.default_rng(0)
    files = {
        split: [
            save(root / split / "ab"[label] / f"{split}{label}x{number:02d}y", make(label, rng), container)
            for label in (0, 1)
            for number in range(count // 2)
        ]
        for split, count in (("train", train), ("test", test))
    }
    return files["test"]


def mean_encoder(channels):
    """Its features are each channel's mean."""
    return FrozenEncoder.from_module(torch.nn.AdaptiveAvgPool2d(1), image_size=8, channels=channels, mean=0.5, std=0.25)


def save_small_resnet(path, channels):
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", in_chans=channels, num_classes=0).eval()
    torch.save(network.state_dict(), path)
    return network


def write_banded_classes(root):
    """Six 12-bit bands, of which the last shows the class."""

    def make(label, rng):
        values = rng.integers(0, 2000, (16, 16, 6), np.uint16)
        values[..., 5] += 300 * label
        return values

    write_classes(root, make, "planar")
    return root
