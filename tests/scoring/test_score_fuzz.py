"""Any bytes give the score of what a stock reader finds in them, or an error that names the file.

Set CMC_EVAL_FUZZ_ROUNDS for a longer run.
"""

import contextlib
import json
import os
import random
import re

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

from cmc_eval import InputError
from cmc_eval.files.limits import Limits
from cmc_eval.scoring.classification import read_classification
from cmc_eval.scoring.files import score

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROUNDS = int(os.environ.get("CMC_EVAL_FUZZ_ROUNDS", "50"))
LIMITS = Limits(max_bytes=10**7, max_files=100, max_pixels=10**6)
ARRAYS = {"logits": np.array([[1.0, 0.0], [0.0, 1.0]]), "labels": np.array([0, 1])}
FRAME = pd.DataFrame({"id": ["a", "b"], "logits": ARRAYS["logits"].tolist(), "label": ["0", "1"]})
TABLE = pd.DataFrame({"id": ["a", "b"], "c0": [1.0, 0.0], "c1": [0.0, 1.0], "label": ["c0", "c1"]})
SEEDS = {
    "x.npy": lambda path: np.save(path, ARRAYS["logits"]),
    "names.npy": lambda path: np.save(path, ["0", "1"]),
    "x.npz": lambda path: np.savez_compressed(path, **ARRAYS, ids=["a", "b"]),
    "x.safetensors": lambda path: safetensors.numpy.save_file(ARRAYS, path),
    "x.parquet": FRAME.to_parquet,
    "x.json": FRAME.to_json,
    "x.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "x.csv": TABLE.to_csv,
    "x.tsv": lambda path: TABLE.to_csv(path, sep="\t", decimal=",", header=False, encoding="utf-16"),
}
PIECES = [
    *b'" , ; | - . # [ ] { } : 0 9 e NaN inf null id label 99999999999999999999 \xff \x00'.split(),
    b"\n",
    b"\t",
    b" ",
    b"\r",
]
KEYS = [
    "",
    "0",
    "1",
    "id",
    "image_ids",
    "text_ids",
    "logits",
    "label",
    "mask",
    "image_embeds",
    "text_embeds",
    "data",
    "columns",
    "index",
]
ATOMS = [0, 1, 1, 2, -1, 0.5, 1e308, 10**30, float("nan"), True, None, "", "0", "cat", "²"]


def try_every_role(path, partner):
    for metric, options in (("topk_accuracy", {}), ("mean_iou", {"num_labels": 3})):
        for paths in ((path, None), (path, partner), (partner, path), (path, path)):
            with contextlib.suppress(InputError):
                assert 0 <= next(iter(score(metric, *paths, limits=LIMITS, **options).scores.values())) <= 1
    for arguments in ({}, {"image_ids": path, "text_ids": path}):
        with contextlib.suppress(InputError):
            score("clip_diagonal_accuracy", path, limits=LIMITS, **arguments)
    with contextlib.suppress(InputError):
        score("clip_diagonal_accuracy", None, image_embeddings=path, text_embeddings=path, limits=LIMITS)


def stock_numbers(path):
    """Every number that the format's own library finds in the file."""
    if path.suffix in (".npy", ".npz", ".safetensors"):
        found = safetensors.numpy.load_file(path) if path.suffix == ".safetensors" else np.load(path)
        text = str([each.tolist() for each in ([found] if path.suffix == ".npy" else found.values())])
    elif path.suffix == ".parquet":
        text = str(pq.ParquetFile(path).read().to_pylist())
    else:
        text = path.read_bytes().replace(b"\0", b"").decode("latin-1").replace("true", "1")
    spelt = re.findall(r"(?=(-?(?:\d*\.?\d+(?:e[-+]?\d+)?|inf)))", f"{text} {text.replace(',', '.')}", re.IGNORECASE)
    return set(map(float, spelt))


def is_scored_rightly(path, references):
    try:
        top1 = score("topk_accuracy", path, references, limits=LIMITS).scores["top1_accuracy"]
    except InputError as error:
        assert path.name in str(error) or references.name in str(error)
        return False
    read = read_classification(path, references)
    has_scores = read.predictions.ndim == 2
    assert top1 == np.mean((read.predictions.argmax(1) if has_scores else read.predictions) == read.references)
    assert not has_scores or set(read.predictions.ravel().tolist()) <= stock_numbers(path)
    return True


def run_rounds(path, make_bytes):
    partner = path.with_name("partner.npy")
    np.save(partner, ARRAYS["labels"])
    scored = 0
    for seed in range(ROUNDS):
        path.write_bytes(data := make_bytes(random.Random(seed)))
        try:
            try_every_role(path, partner)
            scored += is_scored_rightly(path, partner)
        except Exception as error:
            error.add_note(f"seed {seed}: {data[:300]!r}")
            raise
    assert scored < ROUNDS


@pytest.mark.parametrize("name", SEEDS)
def test_damaged_files(name, tmp_path):
    SEEDS[name](tmp_path / name)
    whole = (tmp_path / name).read_bytes()

    def damaged(draw):
        data = bytearray(whole)
        for _ in range(draw.randint(1, 3)):
            at, piece = draw.randrange(len(data) + 1), draw.choice([*PIECES, *[draw.randbytes(1)] * 9, b""])
            data[at : at + draw.choice([0, len(piece), len(piece), len(piece), 5, len(data)])] = piece
        return bytes(data)

    run_rounds(tmp_path / name, damaged)


def test_any_table(tmp_path):
    def table(draw):
        width, cells = draw.randint(1, 4), [*draw.sample([*KEYS, *map(str, ATOMS), '"', "1,5"], 3), "0", "1"]
        return "\n".join(
            draw.choice(",,,,,;").join(draw.choices(cells, k=width)) for _ in range(draw.randint(1, 4))
        ).encode()

    run_rounds(tmp_path / "x.csv", table)


def test_any_json(tmp_path):
    def value(draw, depth):
        kind = draw.choice(["list", "list", "object", "atom"]) if depth else "atom"
        if kind == "list":
            first = value(draw, depth - 1)
            return [first, draw.choice([first, value(draw, depth - 1)])][: draw.choice([0, 1, 2, 2, 2])]
        return (
            {key: value(draw, depth - 1) for key in draw.sample(KEYS, draw.randint(0, 3))}
            if kind == "object"
            else draw.choice(ATOMS)
        )

    run_rounds(tmp_path / "x.json", lambda draw: json.dumps(value(draw, draw.randint(1, 4))).encode())
