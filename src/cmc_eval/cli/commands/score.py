"""Score predictions saved in files.

Reads .npy, .npz, .safetensors, .json, .jsonl, .csv, .tsv and .parquet; masks may also be PNG files, or folders or zips
of them, paired by name.
"""

import argparse
import json
import math
from typing import Any

from cmc_eval.errors import InputError
from cmc_eval.findings import Finding, collecting

_COUNTS = ("n", "tied", "empty_masks")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("metric", metavar="METRIC", help="topk_accuracy, mean_iou or clip_diagonal_accuracy")
    parser.add_argument("--predictions", metavar="FILE", help="scores, class ids, masks or image-text logits")
    parser.add_argument("--references", metavar="FILE", help="true classes or masks, unless the predictions hold them")
    parser.add_argument("--predictions-key", metavar="NAME", help="the array or column to read, if there are several")
    parser.add_argument("--references-key", metavar="NAME", help="likewise, for the references")
    parser.add_argument("--json", action="store_true", help="print the result keys as JSON, with scores as fractions")

    ranks = parser.add_argument_group("topk_accuracy and clip_diagonal_accuracy")
    ranks.add_argument("--k", type=_cutoffs, nargs="+", action="extend", metavar="K", help="cut-offs, such as 1,5")
    ranks.add_argument(
        "--ties", choices=("first", "worst"), help="to the smallest index (default), or against the truth"
    )
    ranks.add_argument(
        "--class-names", metavar="FILE", help="topk_accuracy: one name a line, in the order of the scores"
    )

    masks = parser.add_argument_group("mean_iou")
    masks.add_argument("--num-labels", type=int, metavar="N", help="the number of classes (required)")
    masks.add_argument("--ignore-index", type=int, metavar="N", help="the reference label that is not scored")
    masks.add_argument("--label-map", type=_label_map, metavar="OLD=NEW,...", help="relabel the references")
    masks.add_argument(
        "--reduce-labels", action="store_const", const=True, help="ignore label 0, lower the others by 1"
    )
    masks.add_argument("--absent", choices=("zero", "skip"), help="an absent class scores 0 (default) or is left out")
    masks.add_argument("--per-image", action="store_const", const=True, help="average each mask's own mIoU")

    pairs = parser.add_argument_group("clip_diagonal_accuracy")
    for side in ("image", "text"):
        pairs.add_argument(f"--{side}-embeddings", metavar="FILE", help=f"one row per {side}, in place of logits")
        pairs.add_argument(f"--{side}-ids", metavar="FILE", help=f"one id per {side}; equal ids match")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.files.text import read_lines
    from cmc_eval.scoring.files import score_files

    arguments = {name: value for name, value in vars(args).items() if name not in ("json", "run_command")}
    if args.k:
        arguments["k"] = [k for group in args.k for k in group]
    if args.class_names:
        arguments["class_names"] = read_lines(args.class_names)
    try:
        with collecting([]) as findings:
            result = score_files(**arguments)
    except InputError as error:
        raise InputError(_with_flags(str(error), arguments)) from None
    result = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in result.items()}
    print(_as_json(result, findings) if args.json else _as_table(result, findings))


def _cutoffs(text: str) -> list[int]:
    try:
        return [int(k) for k in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected whole numbers such as 1,5, got {text!r}") from None


def _label_map(text: str) -> dict[int, int]:
    try:
        return {int(old): int(new) for old, new in (pair.split("=") for pair in text.split(","))}
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected pairs such as 7=0,8=1, got {text!r}") from None


def _with_flags(message: str, arguments: dict[str, Any]) -> str:
    for name in arguments:
        message = message.replace(f"`{name}`", f"--{name.replace('_', '-')}")
    return message


def _as_json(result: dict[str, Any], findings: list[Finding]) -> str:
    strict = {
        key: [None if math.isnan(item) else item for item in value] if isinstance(value, list) else value
        for key, value in result.items()
    }
    if findings:
        strict["findings"] = [finding.to_dict() for finding in findings]
    return json.dumps(strict, indent=2, allow_nan=False)


def _as_table(result: dict[str, Any], findings: list[Finding]) -> str:
    scalars = {key: value for key, value in result.items() if not isinstance(value, list)}
    width = max(map(len, scalars))
    lines = [f"{key:<{width}}  {value if key in _COUNTS else _percent(value):>7}" for key, value in scalars.items()]
    if "per_category_iou" in result:
        lines += ["", f"{'class':>5}  {'IoU':>7}  {'accuracy':>8}"]
        classes = zip(result["per_category_iou"], result["per_category_accuracy"], strict=True)
        lines += [f"{label:>5}  {_percent(iou):>7}  {_percent(right):>8}" for label, (iou, right) in enumerate(classes)]
    if findings:
        lines += ["", *(f"{'Caveat' if finding.is_caveat else 'Note'}: {finding.message}" for finding in findings)]
    return "\n".join(lines)


def _percent(fraction: float) -> str:
    return "-" if math.isnan(fraction) else f"{fraction:.2%}"
