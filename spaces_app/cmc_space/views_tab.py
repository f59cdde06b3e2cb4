"""Views: one image as the views that Contrastive Multiview Coding trains on."""

from pathlib import Path

from cmc_eval import color_views, read_image
from cmc_eval.display import Picture, thumbnail
from cmc_eval.uploads import report_animations
from cmc_space import examples, limits
from cmc_space.answer import Answer, PictureGrid, command_line
from cmc_space.archives import zipped
from cmc_space.form import add_form, file_box, required

_SIDE = 420


def build() -> None:
    add_form(
        "views",
        split_image,
        lambda: [file_box("An image")],
        lambda: [examples.photograph()],
        lead="Contrastive Multiview Coding gives one network an image's lightness and another its colour, "
        "and trains them to agree. See what each is given.",
        action="Split",
        promise="The image's Lab, YCbCr and YDbDr views",
        command=_command("photo.jpg"),
        download="Download the views",
    )


def split_image(scratch: Path, image: str | None) -> Answer:
    """Each channel's range and mean, as an encoder is given it, and a zip of the views as pictures and arrays."""
    path = required(image, "an image")
    limits.require_small_images([path])
    picture = read_image(path)
    report_animations([path])
    views = color_views(picture)
    (scratch / "views").mkdir()
    for name, content in views.files().items():
        (scratch / "views" / name).write_bytes(content)
    original = Picture(thumbnail(picture, _SIDE), [path.name, "{} x {}".format(*picture.size)])
    sections = [PictureGrid("Image", pictures=[original])]
    numbers = {}
    for space, channels in views.spaces.items():
        pictures = []
        for channel in channels:
            pictures.append(Picture(thumbnail(channel.picture(), _SIDE), [channel.name, f"view {channel.view}"]))
        text = f"One network sees {channels[0].view}, the other {channels[1].view}."
        sections.append(PictureGrid(space, text, pictures=pictures))
        numbers[space] = {channel.name: channel.summary() for channel in channels}
    height, width = views.spaces["Lab"][0].values.shape
    notes = []
    if (width, height) != picture.size:
        notes.append(f"The views are {width} x {height} pixels, reduced from {picture.width} x {picture.height}.")
    return Answer(numbers, _command(path.name), sections, notes=notes, download=zipped(scratch / "views", "views.zip"))


def _command(image: str) -> str:
    return command_line("views", image, out="views")
