"""Turn a checkpoint of the CMC authors' code into a model folder.

The folder holds config.json and model.safetensors, and `probe --encoder` takes it.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help="a .pth file of CMC or PyContrast")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the new model folder")
    parser.add_argument(
        "--color-space", choices=["Lab", "YCbCr", "YDbDr"], help="needed when the file does not state its own"
    )


def run(args: argparse.Namespace) -> None:
    from cmc_eval.cmc.encoder.checkpoint import convert_checkpoint

    config = convert_checkpoint(args.checkpoint, args.out, color_space=args.color_space).config
    print(f"Wrote {args.out}: {config.arch} of width {config.width:g} on the views {', '.join(config.views)}.")
