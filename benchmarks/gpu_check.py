"""`make gpu-check`: the GPU tests and benchmarks, on generated data and with no network, as one table."""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import extraction
import many_classes
import numpy as np

from cmc_eval import InputError, fit_linear_probe
from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.core.runtime.precision import full_float32

Row = tuple[str, str, str, bool]  # what, found, target, whether it is met


def tests() -> Row:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--ignore", "tests/space"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    print(done.stdout, done.stderr, file=sys.stderr)
    summary = done.stdout.strip().rpartition("\n")[2]
    return "Tests marked gpu", summary, "all pass", done.returncode == 0 and "skipped" not in summary


def encoder_rows(name: str, runtime: Runtime, images: int) -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        encoder = extraction.load(name, Path(scratch), None)
        data = extraction.write_jpegs(Path(scratch), (375, 500), images)
        some = data.select(range(min(images, 96)))
        on_cpu = extraction.afresh(encoder, some, replace(Runtime.choose("cpu"), is_eager=True))
        encoder.to(runtime.device)
        rows = []
        for precision, most in {runtime.precision: 0.05, "fp32": 1e-4}.items():
            found = extraction.afresh(encoder, some, replace(runtime, precision=precision))
            error = extraction.largest_error(found, on_cpu)
            rows.append((f"{name} in {precision}, beside the CPU", f"{error:.4%} off", f"{most:.2%}", error <= most))
        batch = encoder.example_input(runtime.images_per_batch(encoder.preprocessing.crop)).contiguous()
        stock = partial(extraction.bare_pass, extraction.stock_network(encoder), batch, images, runtime)
        bare, ours = extraction.best_seconds([stock, partial(extraction.afresh, encoder, data, runtime)], 2)
    share = f"{bare / ours:.0%} of {images / bare:,.0f} images/s"
    return [*rows, (f"{name} from JPEG files, beside the bare pass", share, "90%", bare / ours >= 0.9)]


def solver_rows(runtime: Runtime, rows: int, width: int) -> list[Row]:
    features, labels = many_classes.draw(10_000, 128, 0)
    fits = [fit_linear_probe(features, labels, l2=0.01, device=each) for each in ("cpu", runtime.device)]
    gap = float(np.abs(fits[0].predict_proba(features) - fits[1].predict_proba(features)).max())
    with tempfile.TemporaryDirectory() as scratch:
        stored = many_classes.write_features(Path(scratch), rows, width)
        seconds, _, accuracy = many_classes.measure(*stored, {"device": runtime.device})
    return [
        ("The solver's probabilities, beside the CPU", f"{gap:.4f} off", "0.005", gap <= 0.005),
        (
            f"The sweep on {rows:,} x {width:,}, 1,000 classes",
            f"{seconds:.0f} s, top-1 {accuracy:.1%}",
            "60 s",
            seconds <= 60,
        ),
    ]


@full_float32()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true", help="only see that it runs; the speeds then mean nothing")
    args = parser.parse_args()
    try:
        runtime = Runtime.choose(args.device)
    except InputError as error:
        sys.exit(f"This check needs a GPU. {error}")
    images, shape = (8, (20_000, 64)) if args.small else (8192, (1_280_000, 2048))
    rows = [tests(), *(row for name in extraction.CASES for row in encoder_rows(name, runtime, images))]
    rows += solver_rows(runtime, *shape)
    print(f"{runtime.describe()}\n\n| Check | Found | Target | Met |\n|---|---|---|---|")
    for *cells, is_met in rows:
        print("|", " | ".join([*cells, "yes" if is_met else "NO"]), "|")
    return int(not all(row[-1] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
