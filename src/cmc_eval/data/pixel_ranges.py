"""Settles a dataset's `PixelReading`: the bands that the encoder sees, and one range from black to white."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import datasets

from cmc_eval.core.options.option import refuse
from cmc_eval.core.options.pixels import PIXEL_OPTIONS, stated_bands, stated_value_range
from cmc_eval.data.content import name_of_row, undecoded
from cmc_eval.data.facts import DatasetFacts, attach_facts, describe
from cmc_eval.data.pixel_survey import ImageSummary, Range, survey_split
from cmc_eval.errors import InputError
from cmc_eval.files.animations import first_frame_caveat
from cmc_eval.files.listing import suffix
from cmc_eval.files.pixels import PHOTOS, SEVERAL_TYPES, PixelReading, count_of_bands
from cmc_eval.findings import caveat, info, report

_FINDINGS = ("value_range", "values_clipped", "first_frame_only")
_LEAST_FILLED_SHARE = 0.5  # of its type's range
_LEAST_BULK_SHARE = 1 / 8  # of the range between the extremes
_MOST_CLIPPED_SHARE = 0.01  # of a split's images


class SurveyedImage(NamedTuple):
    split: str
    row: int
    summary: ImageSummary


def with_pixel_reading(data: datasets.DatasetDict, options: Mapping[str, Any]) -> datasets.DatasetDict:
    """Return the data with its reading among its facts. What was stated when it was loaded before still holds."""
    facts = describe(data)
    if "image" not in facts.columns:
        refuse(options, PIXEL_OPTIONS, "to video")
        return data

    bands = stated_bands(options) or facts.pixels.bands
    stated_range = stated_value_range(options) or facts.stated_value_range
    survey = _DatasetSurvey(data, bands, options)
    if "bit_depth" in options:
        survey.require_bits(options["bit_depth"])

    reading = survey.reading(stated_range)
    findings = tuple(finding for finding in facts.findings if finding.code not in _FINDINGS)
    facts = dataclasses.replace(facts, pixels=reading, stated_value_range=stated_range, findings=findings)
    if survey.is_beyond_pillow():
        data = data.cast_column("image", datasets.Image(decode=False))
    attach_facts(data, facts)
    return data


def check_further_set(further: DatasetFacts, main: DatasetFacts) -> None:
    """A further test set is read as the training images are. Refuse one that would then be flat."""
    if main.stated_value_range or further.pixels.value_range is None:
        return
    low, high = further.pixels.value_range
    if main.pixels.value_range is None:
        if (low, high) not in ((0, 1), (0, 255), (0, 65535)):
            raise InputError(f"its values run from {low:g} to {high:g}, and {main.name} holds photos. Save both alike.")
        return

    black, white = main.pixels.value_range
    shared = min(high, white) - max(low, black)
    if shared < _LEAST_BULK_SHARE * max(high - low, white - black):
        raise InputError(
            f"its values run from {low:g} to {high:g}, and those of {main.name} from {black:g} to {white:g}. Save "
            "both in the same units or, if they are, give --value-range."
        )


class _DatasetSurvey:
    def __init__(self, data: datasets.DatasetDict, bands: tuple[int, ...] | None, options: Mapping[str, Any]) -> None:
        self.data = data
        self.name = describe(data).name
        self.bands = bands
        self.rasters: list[SurveyedImage] = []
        self.photo: SurveyedImage | None = None  # any one stands for them all
        for name, split in data.items():
            photos, rasters, animations = survey_split(split, bands, options.get("cache_dir"))
            self.rasters += [SurveyedImage(name, row, summary) for row, summary in rasters.items()]
            if photos and self.photo is None:
                self.photo = SurveyedImage(name, photos[0], ImageSummary(band_count=3))
            if animations:
                example = name_of_row(undecoded(split), animations[0])
                report(first_frame_caveat(len(animations), f"{example} of {name}"))
        self.images = [*self.rasters, self.photo] if self.photo else self.rasters

    def reading(self, stated_range: Range | None) -> PixelReading:
        if not (self.rasters or self.bands or stated_range):
            return PHOTOS
        band_count = self._band_count()
        if self.bands and max(self.bands) >= band_count:
            raise InputError(
                f"--bands names band {max(self.bands)}, and the images of {self.name} have "
                f"{count_of_bands(band_count)}. They are counted from 0."
            )

        types = {(image.summary.number_type, image.summary.type_range) for image in self.images}
        number_types = {number_type for number_type, _ in types}
        stored_type = number_types.pop() if len(number_types) == 1 else SEVERAL_TYPES
        if stated_range:
            return PixelReading(self.bands, stated_range, band_count, stored_type)
        if stored_type == "uint8":
            return PixelReading(self.bands, None, band_count, stored_type)
        if len(types) > 1:
            self._require_filled_types(types)
            return PixelReading(self.bands, None, band_count, SEVERAL_TYPES)

        value_range = self._range_of_train(band_count)
        self._report_clipping(value_range)
        return PixelReading(self.bands, value_range, band_count, stored_type)

    def require_bits(self, bits: int) -> None:
        deep = [image for image in self.rasters if image.summary.number_type == "integer"]
        if not deep:
            raise InputError(f"--bit-depth does not apply to {self.name}, which has no 16-bit images. Leave it out.")
        for image in deep:
            if image.summary.extremes and image.summary.extremes[1] >= 2**bits:
                raise InputError(
                    f"{self._name_of(image)} has the value {image.summary.extremes[1]:,.0f}, beyond --bit-depth "
                    f"{bits}. Raise it."
                )

    def is_beyond_pillow(self) -> bool:
        """Return whether `datasets`, which decodes with Pillow, would fail on the images or drop a part of them."""
        if any(image.summary.band_count != 1 for image in self.rasters):
            return True
        return bool(self.images) and suffix(self._name_of(self.images[0])) in (".npy", ".dcm", ".dicom")

    def _name_of(self, image: SurveyedImage) -> str:
        name = name_of_row(undecoded(self.data[image.split]), image.row)
        return f"{name} of {image.split}"

    def _band_count(self) -> int:
        """Grey may lie among RGB, as it does among photos. An alpha that hides nothing is no band."""
        counts = [(image.summary.band_count or 3) - image.summary.ends_in_opaque_alpha for image in self.images]
        most = max(counts)
        for image, count in zip(self.images, counts, strict=True):
            if most not in (count, image.summary.band_count) and (count, most) != (1, 3):
                raise InputError(
                    f"{self._name_of(image)} has {count_of_bands(count)}, and "
                    f"{self._name_of(self.images[counts.index(most)])} has {most}. Give all images the same bands."
                )
        return most

    def _require_filled_types(self, types: set[tuple[str, Range | None]]) -> None:
        """Files of several types are each scaled by their own, which is right only if they fill it."""
        for image_type in types:
            alike = [
                image for image in self.rasters if (image.summary.number_type, image.summary.type_range) == image_type
            ]
            number_type, type_range = image_type
            extremes = _hull(image.summary.extremes for image in alike)
            if number_type == "uint8" or extremes is None or _fills(extremes, type_range):
                continue
            low, high = extremes
            raise InputError(
                f"{self.name} mixes types of image, and those like {self._name_of(alike[0])} do not fill theirs: they "
                f"run from {low:g} to {high:g}. Save all alike, or give --value-range {low:g},{high:g} for all that "
                "have more than 8 bits."
            )

    def _range_of_train(self, band_count: int) -> Range:
        # With no train split nothing is fitted, and the images that are scored are all there is.
        split = next(name for name in ("train", "unlabeled", *self.data) if name in self.data)
        images = [image for image in self.rasters if image.split == split]
        extremes = _hull(image.summary.extremes for image in images)
        if extremes is None or extremes[0] == extremes[1]:
            raise InputError(f"All pixels of the {split} images of {self.name} are equal or missing. Check --bands.")
        self._refuse_outliers(images, extremes)

        low, high = extremes
        summary = images[0].summary
        is_float_colour = summary.number_type == "float" and band_count == 3
        if is_float_colour and -3 < low < -0.5 and 0.5 < high < 3:
            raise InputError(
                f"The images of {self.name} run from {low:.2f} to {high:.2f}, as normalised photos do. Give pixels "
                f"that are not normalised, since the encoder does that itself; or --value-range {low:.2f},{high:.2f}."
            )

        if summary.type_range is not None and _fills(extremes, summary.type_range):
            (low, high), origin = summary.type_range, "the range of their type"
        else:
            origin = f"the least and the most in {split}"
        report(info("value_range", f"stored values from {low:g} to {high:g}, {origin}, are black to white"))
        return float(low), float(high)

    def _refuse_outliers(self, images: Sequence[SurveyedImage], extremes: Range) -> None:
        """A hot pixel or a marker of missing data would leave all else nearly flat. Bright spots are as rare."""
        bulk = _hull(image.summary.bulk for image in images)
        if bulk is None or bulk[0] == bulk[1] or bulk[1] - bulk[0] >= _LEAST_BULK_SHARE * (extremes[1] - extremes[0]):
            return
        outlier = extremes[0] if bulk[0] - extremes[0] > extremes[1] - bulk[1] else extremes[1]
        image = next(image for image in images if outlier in (image.summary.extremes or ()))
        raise InputError(
            f"{self._name_of(image)} has the value {outlier:g}, far from the {bulk[0]:g} to {bulk[1]:g} of the others. "
            f"If it is a fault or marks missing data, give --value-range {bulk[0]:g},{bulk[1]:g}; if it is a "
            f"measurement, --value-range {extremes[0]:g},{extremes[1]:g}."
        )

    def _report_clipping(self, value_range: Range) -> None:
        low, high = value_range
        for name, split in self.data.items():
            medians = [image.summary.median for image in self.rasters if image.split == name]
            outside = sum(median is not None and not low <= median <= high for median in medians)
            if outside > _MOST_CLIPPED_SHARE * len(split):
                message = (
                    f"{outside:,} images of {name} lie mostly outside the training images' values, {low:g} to "
                    f"{high:g}, and are clipped to them. Check their units, or give --value-range."
                )
                report(caveat("values_clipped", message))


def _hull(ranges: Iterable[Range | None]) -> Range | None:
    known = [each for each in ranges if each is not None]
    if not known:
        return None
    return min(low for low, _ in known), max(high for _, high in known)


def _fills(extremes: Range, type_range: Range | None) -> bool:
    if type_range is None:
        return False
    (low, high), (black, white) = extremes, type_range
    return black <= low and high <= white and high - low >= _LEAST_FILLED_SHARE * (white - black)
