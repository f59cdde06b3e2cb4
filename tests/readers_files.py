"""Small stand-ins for the files and the large models that the manual's examples name."""

from pathlib import Path

import numpy as np

from tests.applied import write_rows
from tests.data.builders import write
from tests.image_text_models import save_model
from tests.mask_scenes import scene
from tests.other_targets import MILLIMETRES
from tests.space.uploads import png, zip_of
from tests.tiny import save_tiny_vit, tinted_data, tinted_split, write_class_folders


def photos():
    write_class_folders(Path("photos"), tinted_data(90, 30))


def small_dinov2():
    """A folder of a model's name is read in place of the Hub's model."""
    save_tiny_vit(Path("facebook/dinov2-small"))


def small_siglip():
    save_model(Path("google/siglip-base-patch16-224"), "siglip")


def own_model():
    save_tiny_vit(Path("my-vit"))
    Path("my-vit/README.md").write_text("# My ViT\n")


def sketches():
    write_class_folders(Path("sketches"), {"": tinted_split(21, 5, 20)})


def scans():
    Path("scans").mkdir()
    rng, rows = np.random.default_rng(0), []
    for number in range(80):
        is_malignant = number // 2 % 2
        Path(f"scans/{number:04d}.png").write_bytes(png(rng.integers(0, 200, (16, 16, 3)) + 40 * is_malignant))
        diagnosis = "malignant" if is_malignant else "benign"
        rows.append({"file": f"{number:04d}.png", "patient_id": f"P{number // 2:02d}", "diagnosis": diagnosis})
    write_rows(Path("scans/labels.csv"), rows)


def rooms():
    rng = np.random.default_rng(0)
    for number in range(30):
        image, mask = scene(rng, (24, 32))
        files = {"images": png(image), "masks": png(mask), "depth": png(MILLIMETRES[mask], np.uint16)}
        write(Path("rooms"), {f"{folder}/{number}.png": content for folder, content in files.items()})


def captioned_and_labelled():
    write(Path(), ["dog.jpg", "flickr/1.png", "flickr/2.png", "pets/test/cat/1.png", "pets/test/dog/2.png"])
    write(Path(), {"flickr/captions.csv": "image,caption\n1.png,a dog\n2.png,a cat\n"})


def saved_predictions():
    rng = np.random.default_rng(0)
    np.savetxt("scores.csv", rng.random((20, 6)), delimiter=",")
    np.savetxt("labels.csv", np.arange(20) % 6, "%d", header="label", comments="")
    masks = {f"{number}.png": png(rng.integers(0, 40, (16, 16))) for number in range(12)}
    zip_of("predicted.zip", masks)
    write(Path("masks"), masks)
    for side, ids in (("image", np.arange(12)), ("text", np.arange(24) // 2)):
        np.save(f"{side}s.npy", rng.normal(size=(len(ids), 8)))
        np.savetxt(f"{side}_ids.txt", ids, "%d")


BY_PAGE = {
    "cmc.md": [photos],
    "geometry.md": [rooms, small_dinov2],
    "leaks.md": [scans, small_dinov2],
    "metrics.md": [saved_predictions],
    "own-checkpoint.md": [photos],
    "own-data.md": [photos, scans, small_dinov2],
    "papers.md": [photos, sketches, own_model],
    "retrieval.md": [captioned_and_labelled, small_siglip],
    "segmentation.md": [rooms, small_dinov2],
    "suites.md": [photos],
}
