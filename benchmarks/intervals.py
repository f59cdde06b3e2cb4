"""How often the 95% intervals hold the true score, how wide they are, and how often a table's bold is wrong.

Run it as `python -m benchmarks.intervals`. It needs no data and no network, and prints Markdown tables.
"""

import argparse
import math
import re
from collections.abc import Mapping

from benchmarks.simulation import bold, classes, features, functions, sampling, training
from benchmarks.simulation.coverage import Setting, simulate

PARTS: dict[str, Mapping[str, Setting]] = {
    "scores": sampling.SCORES,
    "differences": sampling.DIFFERENCES,
    "trained scores": training.SCORES,
    "trained differences": training.DIFFERENCES,
    "class scores": classes.SCORES,
    "class differences": classes.DIFFERENCES,
    "feature scores": features.SCORES,
    "feature differences": features.DIFFERENCES,
    "own scores": functions.SCORES,
    "own differences": functions.DIFFERENCES,
}


def print_coverage(part: str, pattern: str, runs: int) -> None:
    settings = {name: setting for name, setting in PARTS[part].items() if re.search(pattern, f"{part}: {name}")}
    if settings:
        print(f"\n| {part.capitalize()} | Ours, % | Withheld, % | Width | Bootstrap, % | Our width / its |")
        print("|---|---|---|---|---|---|")
    for name, setting in settings.items():
        found = simulate(setting, runs, with_bootstrap=True)
        cells = [
            name,
            f"({100 * found.held_regardless:.1f})" if math.isnan(found.held) else f"{100 * found.held:.1f}",
            f"{100 * found.withheld:.0f}" if found.withheld >= 0.005 else "",
            "" if math.isnan(found.held) else f"{found.width:.3f}",
            "" if math.isnan(found.bootstrap) else f"{100 * found.bootstrap:.1f}",
            "" if math.isnan(found.held + found.width_ratio) else f"{found.width_ratio:.2f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def print_bold(pattern: str, tables: int) -> None:
    settings = {name: setting for name, setting in bold.SETTINGS.items() if re.search(pattern, f"bold: {name}")}
    if settings:
        print("\n| Equal encoders | A column is wrong, % | The average is wrong, % |\n|---|---|---|")
    for name, (column, datasets) in settings.items():
        own, average = bold.share_with_wrong_bold(column, datasets, tables)
        print(f"| {name} | {100 * own:.1f} | {'' if math.isnan(average) else f'{100 * average:.1f}'} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="simulated runs of each setting")
    parser.add_argument("--tables", type=int, default=300, help="simulated tables of each setting")
    parser.add_argument("--only", default="", help="a pattern for 'PART: SETTING', such as '^differences: mIoU'")
    args = parser.parse_args()
    for part in PARTS:
        print_coverage(part, args.only, args.runs)
    print_bold(args.only, args.tables)


if __name__ == "__main__":
    main()
