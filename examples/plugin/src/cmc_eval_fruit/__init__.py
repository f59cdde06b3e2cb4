"""An example of a package that extends cmc-eval. docs/extending.md walks through it."""

from pathlib import Path

ORCHARD = Path(__file__).with_name("orchard.yaml")
