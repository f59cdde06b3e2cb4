"""Files for the Space, written under a test's folder."""

import shutil
import zipfile

import numpy as np
from PIL import Image

from cmc_eval.files.images import encode_image


def npy(path, values):
    np.save(path, values)
    return path


def zip_of(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def png(pixels):
    return encode_image(Image.fromarray(np.asarray(pixels, np.uint8)))


def zipped_run(run, folder):
    run.save(folder)
    return shutil.make_archive(folder, "zip", folder)


def class_zip(path, names, seed=0, count=12):
    rng = np.random.default_rng(seed)
    members = {
        f"{name}/{number}.png": png(rng.integers(0, 200, (4, 4, 3)) + 25 * label % 56)
        for label, name in enumerate(names)
        for number in range(count)
    }
    return zip_of(path, members)
