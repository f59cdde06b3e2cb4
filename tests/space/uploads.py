"""Files for the Space, written under a test's folder."""

import io
import shutil
import zipfile

import numpy as np
from PIL import Image

from tests.mask_scenes import scene
from tests.other_targets import MILLIMETRES
from tests.report.made_up_runs import made_up_run


def npy(path, values):
    np.save(path, values)
    return path


def zip_of(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def legacy_zip(path, members, encoding):
    """Names as a computer in that locale writes them: in its own encoding, with no flag that says which."""

    class Unflagged(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), self.flag_bits

    return zip_of(path, {Unflagged(name): content for name, content in members.items()})


def png(pixels, kind=np.uint8):
    buffer = io.BytesIO()
    Image.fromarray(np.asarray(pixels, kind)).save(buffer, "PNG")
    return buffer.getvalue()


def zipped_run(run, folder):
    run.save(folder)
    return shutil.make_archive(folder, "zip", folder)


def class_zip(path, names, seed=0, count=12):
    return zip_of(path, class_files(names, seed, count))


def class_files(names, seed=0, count=12):
    rng = np.random.default_rng(seed)
    return {
        f"{name}/{number}.png": png(rng.integers(0, 200, (4, 4, 3)) + 25 * label % 56)
        for label, name in enumerate(names)
        for number in range(count)
    }


def scenes_zip(path, column):
    rng, members = np.random.default_rng(0), {}
    for number in range(30):
        image, mask = scene(rng, (24, 32))
        split = "train" if number < 26 else "test"
        members[f"{split}/images/{number}.png"] = png(image)
        members[f"{split}/{column}/{number}.png"] = (
            png(mask) if column == "masks" else png(MILLIMETRES[mask], np.uint16)
        )
    return zip_of(path, members)


def table_zip(path, header, cell):
    tints = np.random.default_rng(0).integers(0, 255, (40, 3))
    table = "".join(f"{number}.png,{cell(tint)}\n" for number, tint in enumerate(tints))
    images = {f"{number}.png": png(np.broadcast_to(tint, (4, 4, 3))) for number, tint in enumerate(tints)}
    return zip_of(path, images | {"labels.csv": f"file,{header}\n{table}"})


def write_owners_runs(folder):
    """Two tasks of one benchmark, a later version of it, a run of none, one that was replaced and a damaged one."""

    def save(place, name, right, task=None, version="1", published=()):
        run = made_up_run(name, np.arange(400) < right, test=task or "own")
        if task:
            scores = [{"score": "top1_accuracy", "value": each, "draws": [], "source": "a paper"} for each in published]
            run.benchmark = {"name": "zoo", "version": version, "task": task, "definition": {}, "content": None}
            run.benchmark |= {"dataset": "zoo/pets", "dataset_revision": None, "published": scores}
        run.save(folder / place)

    for task in ("Cats", "Dogs"):
        save(f"{task}/weak", "weak", 200, task)
        save(f"{task}/strong", "strong", 360 if task == "Cats" else 320, task, published=[0.895])
    save("later", "newer", 100, "Cats", version="2")
    save("own", "homemade", 300)
    save("own/previous/1", "replaced", 399)
    (folder / "broken").mkdir()
    (folder / "broken" / "result.json").write_text("{")
    return folder
