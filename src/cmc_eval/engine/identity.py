"""The identity of a run: hashes of all that can change its scores. Where the files lie and their times play no part."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

import datasets
import numpy as np
import xxhash

from cmc_eval.core.runtime.precision import full_float32
from cmc_eval.data.facts import describe
from cmc_eval.data.fingerprints import stored_digests
from cmc_eval.data.labels import column_values
from cmc_eval.encoders.fingerprints import json_fingerprint
from cmc_eval.encoders.image_text import ImageTextEncoder
from cmc_eval.engine.code_fingerprint import code_fingerprint
from cmc_eval.engine.feature_sources import EncoderFeatures, PrecomputedFeatures
from cmc_eval.engine.folds import Fold
from cmc_eval.engine.recording_benchmark import benchmark_record
from cmc_eval.engine.run import Run
from cmc_eval.version import __version__

Identity = dict[str, str]  # a hash for each part, so that a change can be named

# Every other option counts, so a new one does without being listed.
_OPTIONS_OF_SPEED = ("batch_size", "workers", "cache_dir")
_OPTIONS_COVERED_AS_RESOLVED = (
    "device",
    "precision",
    "data_dir",
    "weights",
    "revision",
    "dataset_revision",
    "test_sets",
    "protocol",
    "target",
    "scores",
)
_ROWS_AT_ONCE = 4096


@full_float32()
def run_identity(run: Run) -> Identity:
    """Load the encoder, and encode no item. In a distributed job, every process must call this."""
    encoder = _describe_features(run)
    data = run.runtime.processes.on_main(lambda: _describe_data(run))
    return {
        "encoder": json_fingerprint(encoder),
        "data": json_fingerprint(data),
        "options": json_fingerprint(_describe_options(run)),
        "version": __version__,
    }


def checkpoint_dir(run: Run, fold: Fold) -> Path:
    """Return the cache's folder for an interrupted fit. Its name covers all that decides the outcome."""
    arrays = run.target.fingerprint_arrays(fold.fitting, is_test=False)
    if fold.validation is not None:
        arrays += run.target.fingerprint_arrays(fold.validation, is_test=False)
    key = json_fingerprint([_describe_features(run), hash_arrays(arrays), _describe_options(run), fold.seed])
    return run.runtime.cache_dir / "training" / key


def hash_arrays(arrays: Iterable[np.ndarray]) -> str:
    digest = xxhash.xxh3_128()
    for array in arrays:
        digest.update(repr(array.shape).encode() + array.tobytes())
    return digest.hexdigest()


def _describe_features(run: Run) -> list[object]:
    source = run.features
    if isinstance(source, PrecomputedFeatures):
        test_splits = [split for data in run.data.test_sets.values() for split in data.values()]
        further = [_hash_features(source, layer, split) for layer in source.layers for split in test_splits]
        return [source.arrays.fingerprint, source.arrays.made, source.layers, further]

    assert isinstance(source, EncoderFeatures)
    # The cache's keys hold the weights, the settings, the preprocessing, the decoders and a fixed input's features.
    described: list[object] = [source.extractor.keys, source.layers, source.request.description]
    encoder = source.request.encoder
    if isinstance(encoder, ImageTextEncoder) and run.method.encoder_class is ImageTextEncoder:
        tokens, _ = encoder.tokenize(_distinct_words(run))
        described += [source.extractor.text_key(encoder), tokens]
    return described


def _hash_features(source: PrecomputedFeatures, layer: str, split: datasets.Dataset) -> str:
    rows = source.arrays.rows(layer, split, np.arange(len(split)))
    return hash_arrays(rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))


def _distinct_words(run: Run) -> list[str]:
    """Return the words of the run's prompts or captions. Their tokens stand for the tokenizer."""
    texts = list(run.method.texts())
    for split in run.data.datasets[0].values():
        if "captions" in split.features:
            for captions in column_values(split, "captions").to_pylist():
                texts += captions or []
    return sorted({word for text in texts for word in text.split()})


def _describe_data(run: Run) -> object:
    cache_dir = run.runtime.cache_dir
    return {
        "datasets": [_describe_dataset(data, cache_dir) for data in run.data.datasets],
        "test_sets": [[name, _describe_dataset(data, cache_dir)] for name, data in run.data.test_sets.items()],
    }


def _describe_dataset(data: Mapping[str, datasets.Dataset], cache_dir: Path) -> object:
    facts = describe(data)
    described = asdict(facts)
    if not facts.is_official:
        del described["name"]  # it is only the folder's
    # A message may name a path. A caveat must reach the record, so its code counts.
    described["findings"] = sorted(finding.code for finding in facts.findings if finding.is_caveat)
    hashes = {}
    for name, split in data.items():
        hashes[str(name)] = {
            column: hash_arrays([stored_digests(split, column, cache_dir)]) for column in split.features
        }
    return [described, hashes]


def _describe_options(run: Run) -> object:
    left_out = (*_OPTIONS_OF_SPEED, *_OPTIONS_COVERED_AS_RESOLVED)
    # Our own classes are named by where they are, and `version` covers their code. Other people's may be edited.
    code = [entry.source if isinstance(entry.source, str) else code_fingerprint(entry.source) for entry in run.entries]
    scores = [
        [score.key, score.to_dict(), score.needs, code_fingerprint(score.function)]
        for score in run.target.scores
        if score.function
    ]
    return {
        "stated": {name: value for name, value in run.options.items() if name not in left_out},
        "benchmark": benchmark_record(run),
        "code": code,
        "scores": scores,
        "prompts": list(run.method.texts()),
        "device": run.runtime.device.type,
        "precision": run.runtime.precision,
        # Where processes train together, their number changes the batches.
        "processes": run.runtime.processes.size if run.method.is_collective else 1,
    }
