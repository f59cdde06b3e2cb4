"""A run's benchmark in words, and the scores that others have published for its encoder."""

import math

from cmc_eval.core.record import Record, score_kinds
from cmc_eval.core.record_parts import BenchmarkRecord, PublishedRecord
from cmc_eval.core.suite_spec import BenchmarkName


def checked_benchmark(record: Record) -> BenchmarkRecord | None:
    """Return the record's `benchmark`, once its parts are known to be of the right types."""
    benchmark = record.benchmark
    if benchmark is None:
        return None
    texts = [benchmark["name"], benchmark["version"], benchmark["task"], benchmark["content"] or ""]
    texts += [*benchmark["definition"].values(), *(score["source"] for score in benchmark["published"])]
    numbers = [number for score in benchmark["published"] for number in (score["value"], *score["draws"])]
    keys = {score["score"] for score in benchmark["published"]}
    if not all(isinstance(text, str) for text in texts) or not all(map(math.isfinite, numbers)):
        raise ValueError("its benchmark is not as cmc-eval writes one")
    return benchmark if keys <= record.scores.keys() else benchmark | {"published": []}


def benchmark_in_words(benchmark: BenchmarkRecord) -> str:
    return str(BenchmarkName(benchmark["name"], benchmark["version"]))


def benchmark_sentences(record: Record) -> list[str]:
    benchmark = checked_benchmark(record)
    if benchmark is None:
        return []
    sentences = [f"This is the task {benchmark['task']} of {benchmark_in_words(benchmark)}."]
    return sentences + [beside_published(record, published) + "." for published in benchmark["published"]]


def beside_published(record: Record, published: PublishedRecord) -> str:
    kind = score_kinds(record)[published["score"]]
    ours = record.scores[kind.key]
    text = (
        f"The {kind.label} is {kind.show(ours)} here and {kind.show(published['value'])} in {published['source']} "
        f"({kind.show_difference(ours - published['value'])})"
    )
    our_draws = [draw["scores"][kind.key] for draw in record.spread["runs"]] if record.spread else []
    if published["draws"] and len(our_draws) == len(published["draws"]):
        here, there = (", ".join(map(kind.show, draws)) for draws in (our_draws, published["draws"]))
        text += f"; the draws are {here} here, and {there} there"
    return text
