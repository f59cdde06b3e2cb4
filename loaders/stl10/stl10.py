"""Turns the raw download into a Parquet folder that stock `datasets` opens. Run it with --help."""

import sys
from pathlib import Path

from cmc_eval.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["export-dataset", "stl10", "--card", str(Path(__file__).with_name("README.md")), *sys.argv[1:]]))
