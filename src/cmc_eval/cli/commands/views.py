"""Split an image into its Lab, YCbCr and YDbDr views.

Writes a picture of each channel, and views.npz with the values that an encoder is given. The image is first reduced
to at most 512 pixels a side.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", type=Path, metavar="IMAGE")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="where the pictures and arrays go")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.files.animations import report_animations
    from cmc_eval.files.images import read_image

    image = read_image(args.image)  # a bad file shows before the slow import of torch
    report_animations([args.image])

    from cmc_eval.cmc.views.pictures import color_views

    for path in color_views(image).save(args.out):
        print(path)
