"""2-D DICOM images, in their modality's own units and with bright for high."""

from typing import Any, BinaryIO

import numpy as np

from cmc_eval.errors import InputError
from cmc_eval.files.rasters import Raster, require_tile

SIGNATURE_END = 132  # it follows a preamble, which may itself be a TIFF header


def is_dicom(head: bytes) -> bool:
    return head[SIGNATURE_END - 4 : SIGNATURE_END] == b"DICM"


def read_dicom(stream: BinaryIO, name: str) -> Raster:
    """A file's own display window is not applied: it drops values, and it differs from file to file."""
    pydicom = _library(name)
    dataset = pydicom.dcmread(stream, force=True)
    height, width, band_count = _shape_of(dataset, name)
    require_tile(height * width * band_count, name)
    values = _decoded(pydicom, dataset, name)

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = pydicom.pixels.apply_color_lut(values, dataset)[..., :3]
        return Raster(colours, name, (0, int(np.iinfo(colours.dtype).max)))

    low, high = _stored_range(dataset, values)
    is_missing = values == dataset.PixelPaddingValue if dataset.get("PixelPaddingValue") is not None else None
    if dataset.PhotometricInterpretation == "MONOCHROME1":  # its lowest value is white
        values = (low + high - values.astype(np.float64)).astype(values.dtype)

    type_range: tuple[float, float] | None = (low, high)
    if _has_physical_units(dataset):
        values = pydicom.pixels.apply_modality_lut(values, dataset).astype(np.float32)
        type_range = None
    shape = (height, width, band_count)
    return Raster(values.reshape(shape), name, type_range, None if is_missing is None else is_missing.reshape(shape))


def dicom_shape(stream: BinaryIO, name: str) -> tuple[int, int, int]:
    """Return the height, the width and the number of bands, without decoding pixels."""
    return _shape_of(_library(name).dcmread(stream, stop_before_pixels=True, force=True), name)


def _library(name: str) -> Any:
    try:
        import pydicom.pixels
    except ImportError:
        raise InputError(f"{name} is a DICOM file. Run `pip install pydicom`, or save it as a TIFF.") from None
    return pydicom


def _shape_of(dataset: Any, name: str) -> tuple[int, int, int]:
    if "Rows" not in dataset:
        raise InputError(f"{name} holds no DICOM image. Remove it from the dataset.")
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    if frame_count > 1:
        raise InputError(f"{name} has {frame_count} frames, and only 2-D DICOM is read. Save each frame as a file.")
    return dataset.Rows, dataset.Columns, dataset.get("SamplesPerPixel", 1)


def _decoded(pydicom: Any, dataset: Any, name: str) -> np.ndarray:
    if "TransferSyntaxUID" not in dataset.file_meta:  # files from before DICOM's file format have only this one
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    syntax = dataset.file_meta.TransferSyntaxUID
    if not pydicom.pixels.get_decoder(syntax).is_available:
        raise InputError(
            f"{name} is compressed as {syntax.name}. Run `pip install pylibjpeg pylibjpeg-libjpeg`, or save it "
            "uncompressed."
        )
    return dataset.pixel_array


def _stored_range(dataset: Any, values: np.ndarray) -> tuple[int, int]:
    if values.dtype.kind == "f":
        return 0, 1
    levels = 2**dataset.BitsStored
    return (-levels // 2, levels // 2 - 1) if dataset.PixelRepresentation else (0, levels - 1)


def _has_physical_units(dataset: Any) -> bool:
    """Return whether its values mean the same whatever bits store them, as Hounsfield units do."""
    is_rescaled = (dataset.get("RescaleSlope") or 1) != 1 or (dataset.get("RescaleIntercept") or 0) != 0
    return is_rescaled or "ModalityLUTSequence" in dataset or dataset.get("Modality") == "CT"
