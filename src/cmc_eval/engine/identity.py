"""The identity of a run: hashes of all that can change its scores. Where the files lie and their times play no part."""

from collections.abc import Mapping
from dataclasses import asdict

import datasets
import numpy as np
import xxhash

from cmc_eval.core.runtime.precision import full_float32
from cmc_eval.data.content import item_digests, media_columns, undecoded
from cmc_eval.data.facts import describe
from cmc_eval.data.labels import column_values
from cmc_eval.encoders.fingerprints import json_fingerprint
from cmc_eval.encoders.image_text import ImageTextEncoder
from cmc_eval.features.precomputed import Precomputed
from cmc_eval.job import Job
from cmc_eval.methods.base import AnyMethod
from cmc_eval.methods.prompts import read_class_names, read_templates
from cmc_eval.version import __version__

Identity = dict[str, str]  # a hash for each part, so that a change can be named

# Every other option counts, so a new one does without being listed.
_OPTIONS_OF_SPEED = ("batch_size", "workers", "cache_dir")
_OPTIONS_COVERED_AS_RESOLVED = ("device", "precision", "data_dir", "weights", "test_sets")
_ROWS_AT_ONCE = 4096


@full_float32()
def run_identity(method: AnyMethod) -> Identity:
    """Loads the method's encoder, and encodes no item. In a distributed job, every process must call it."""
    job = method.job
    with job.collecting_findings():
        encoder = _describe_encoder(method)
    data = job.runtime.processes.on_main(lambda: _describe_data(job))
    return {
        "encoder": json_fingerprint(encoder),
        "data": json_fingerprint(data),
        "options": json_fingerprint(_describe_options(method)),
        "version": __version__,
    }


def _describe_encoder(method: AnyMethod) -> object:
    """The cache's keys hold the weights, the settings, the preprocessing, the decoders and a fixed input's features."""
    job = method.job
    if job.arrays:
        test_splits = [split for data in job.test_sets.values() for split in data.values()]
        further = [_hash_arrays(job.arrays, layer, split) for layer in method.layers for split in test_splits]
        return [job.arrays.fingerprint, job.arrays.made, method.layers, further]
    described: list[object] = [method.extractor.keys, method.layers, method.describe_encoder()]
    if isinstance(method.encoder, ImageTextEncoder):
        tokens, _ = method.encoder.tokenize(_words_of(job))
        described += [method.extractor.text_key(method.encoder), tokens]
    return described


def _hash_arrays(arrays: Precomputed, layer: str, split: datasets.Dataset) -> str:
    rows = arrays.rows(layer, split, np.arange(len(split)))
    digest = xxhash.xxh3_128()
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        digest.update(rows[start : start + _ROWS_AT_ONCE].tobytes())
    return digest.hexdigest()


def _words_of(job: Job) -> list[str]:
    """The distinct words of the run's captions or prompts. Their tokens stand for the tokenizer."""
    texts = read_templates(job.options.get("templates"))
    if "captions" in job.facts.columns:
        for split in job.data[0].values():
            if "captions" in split.features:
                texts += [text for row in column_values(split, "captions").to_pylist() for text in row or ()]
    else:
        texts += read_class_names(job.options.get("class_names"), job.facts.class_names)
    return sorted({word for text in texts for word in text.split()})


def _describe_data(job: Job) -> object:
    return {
        "datasets": [_describe_dataset(job, data) for data in job.data],
        "test_sets": [[name, _describe_dataset(job, data)] for name, data in job.test_sets.items()],
    }


def _describe_dataset(job: Job, data: Mapping[str, datasets.Dataset]) -> object:
    facts = describe(data)
    described = asdict(facts)
    if not facts.is_official:
        del described["name"]  # it is only the folder's
    # A message may name a path. A caveat must reach the record, so its code counts.
    described["findings"] = sorted(finding.code for finding in facts.findings if finding.is_caveat)
    splits = {
        str(name): {column: _hash_column(job, split, column) for column in split.features}
        for name, split in data.items()
    }
    return [described, splits]


def _hash_column(job: Job, split: datasets.Dataset, column: str) -> str:
    digest = xxhash.xxh3_128()
    if column in media_columns(split.features) and split.data.column(column).null_count:
        # A split that the run never reads may lack some masks.
        present = np.flatnonzero(column_values(split, column).is_valid())
        digest.update(present.tobytes())
        split = undecoded(split).select(present)
    digest.update(item_digests(split, column, cache_dir=job.runtime.cache_dir).tobytes())
    return digest.hexdigest()


def _describe_options(method: AnyMethod) -> object:
    runtime = method.job.runtime
    left_out = (*_OPTIONS_OF_SPEED, *_OPTIONS_COVERED_AS_RESOLVED)
    return {
        "stated": {name: value for name, value in method.options.items() if name not in left_out},
        "method": method.name,
        "task": method.target.task,
        "device": runtime.device.type,
        "precision": runtime.precision,
        # Where processes train together, their number changes the batches.
        "processes": runtime.processes.size if method.trains and method.is_collective else 1,
    }
