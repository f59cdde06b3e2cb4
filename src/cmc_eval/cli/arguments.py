"""Flags that several commands share. One that is left out is not passed on, so its default has one home."""

import argparse
import os
from pathlib import Path
from typing import Any


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--encoder", required=True, help="a Hub id, a timm name or a folder; random:NAME for random weights"
    )
    parser.add_argument(
        "--dataset", required=True, help="stl10, ucf101, hmdb51, nyu_depth_v2, imagenet, digits, a folder or a Hub id"
    )
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="where the record and the report go")
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")

    encoder = parser.add_argument_group("encoder")
    encoder.add_argument(
        "--image-size", type=int, metavar="N", help="resize the short side to N (default: the encoder's preprocessing)"
    )
    encoder.add_argument("--revision", help="the encoder's branch, tag or commit on the Hub")
    encoder.add_argument("--weights", metavar="FILE", help="your own checkpoint for the encoder's architecture")
    encoder.add_argument("--weights-key", metavar="K", help="the entry of the checkpoint that holds the weights")
    encoder.add_argument("--strip-prefix", metavar="P", help="what stands before the encoder's keys")

    data = parser.add_argument_group("dataset")
    data.add_argument("--data-dir", metavar="P", help="an official set's files; without it they are downloaded")
    data.add_argument("--config", help="STL-10's fold, a video set's split, NYU's class count, or a Hub config")
    data.add_argument("--allow-partial", action="store_true", default=None, help="accept an incomplete official set")
    data.add_argument("--columns", type=_columns, metavar="ROLE=NAME,...", help="such as label=fine_label")

    machine = parser.add_argument_group("machine")
    machine.add_argument("--device", metavar="D", help="cuda, cuda:N, mps or cpu (default: the first that is there)")
    machine.add_argument("--precision", choices=("auto", "fp32", "bf16", "fp16"), help="auto: 16 bits on CUDA, else 32")
    machine.add_argument("--batch-size", type=int, metavar="N", help="images per encoder pass")
    machine.add_argument("--workers", type=int, metavar="N", help="decoding processes (default: none on a CPU)")
    machine.add_argument("--cache-dir", metavar="P", help="default: $CMC_EVAL_CACHE, or ~/.cache/cmc-eval")


def given_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if value is not None and name != "run_command"}


def print_result(result: Any) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(f"{result}\n\nReport: {result.folder / 'report.html'}")


def comma_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def _columns(text: str) -> dict[str, str]:
    pairs = [part.partition("=") for part in comma_list(text)]
    if not all(role and name for role, _, name in pairs):
        raise argparse.ArgumentTypeError(f"expected ROLE=NAME, such as label=fine_label, got {text!r}")
    return {role: name for role, _, name in pairs}
