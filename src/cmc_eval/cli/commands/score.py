"""Score predictions saved in files.

Reads .npy, .npz, .safetensors, .json, .jsonl, .csv, .tsv and .parquet; masks may also be PNG files, or folders or zips
of them, paired by name.
"""

import argparse
import json
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from cmc_eval.errors import InputError

if TYPE_CHECKING:
    from cmc_eval.scoring.files import FileScores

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
    from cmc_eval.scoring.files import score

    arguments = {name: value for name, value in vars(args).items() if name not in ("json", "run_command")}
    if args.k:
        arguments["k"] = [k for cutoffs in args.k for k in cutoffs]
    try:
        result = score(**arguments)
    except InputError as error:
        raise InputError(_with_flags(str(error), arguments)) from None
    print(_as_json(result) if args.json else _as_table(result))


def _cutoffs(text: str) -> list[int]:
    try:
        return [int(k) for k in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected whole numbers such as 1,5, got {text!r}") from None


def _label_map(text: str) -> dict[int, int]:
    label_map = {}
    try:
        for pair in text.split(","):
            old, new = pair.split("=")
            label_map[int(old)] = int(new)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected pairs such as 7=0,8=1, got {text!r}") from None
    return label_map


def _with_flags(message: str, keywords: Iterable[str]) -> str:
    """Return the message with Python's keywords spelt as the command's flags."""
    for keyword in keywords:
        message = message.replace(f"`{keyword}`", f"--{keyword.replace('_', '-')}")
    return message


def _as_json(result: "FileScores") -> str:
    content: dict[str, Any] = {}
    for key, value in result.scores.items():
        if isinstance(value, int | float):
            content[key] = value
        else:
            content[key] = [None if math.isnan(score) else score for score in value.tolist()]
    content["intervals"] = result.intervals
    if result.findings:
        content["findings"] = [finding.to_dict() for finding in result.findings]
    return json.dumps(content, indent=2, allow_nan=False)


def _as_table(result: "FileScores") -> str:
    sections = [_score_lines(result)]
    if "per_category_iou" in result.scores:
        sections.append(_class_lines(result.scores["per_category_iou"], result.scores["per_category_accuracy"]))
    if result.findings:
        sections.append([f"{'Caveat' if item.is_caveat else 'Note'}: {item.message}" for item in result.findings])
    return "\n\n".join("\n".join(lines) for lines in sections)


def _score_lines(result: "FileScores") -> list[str]:
    numbers = {key: value for key, value in result.scores.items() if isinstance(value, int | float)}
    width = max(map(len, numbers))
    lines = []
    for key, value in numbers.items():
        shown = str(value) if key in _COUNTS else _percent(value)
        line = f"{key:<{width}}  {shown:>7}"
        if interval := result.intervals.get(key):
            low, high = interval
            line += f"  95% interval [{100 * low:.1f}, {100 * high:.1f}]"
        lines.append(line)
    return lines


def _class_lines(ious: Iterable[float], accuracies: Iterable[float]) -> list[str]:
    lines = [f"{'class':>5}  {'IoU':>7}  {'accuracy':>8}"]
    for label, (iou, accuracy) in enumerate(zip(ious, accuracies, strict=True)):
        lines.append(f"{label:>5}  {_percent(iou):>7}  {_percent(accuracy):>8}")
    return lines


def _percent(fraction: float) -> str:
    return "-" if math.isnan(fraction) else f"{fraction:.2%}"
