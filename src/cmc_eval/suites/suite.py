"""suite: the call behind the command of that name."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cmc_eval.core.options.groups import PathLike
from cmc_eval.suites.catalog import file_of, load_suite, suite_names
from cmc_eval.suites.selection import with_encoders, with_tasks

if TYPE_CHECKING:
    from cmc_eval.engine.encoder_loading import EncoderSource
    from cmc_eval.suites.runner import SuiteResult, SuiteRunner


def suite(
    name_or_file: PathLike,
    encoder: "EncoderSource | Sequence[EncoderSource] | Mapping[str, EncoderSource] | None" = None,
    *,
    out: PathLike,
    only: str | Sequence[str] | None = None,
    data: Mapping[str, PathLike] | None = None,
    intervals: bool = False,
    **options: Any,
) -> "SuiteResult":
    """Run a benchmark or a suite file. Finished runs are not made again, and after one that fails the others go on.

    Args:
        name_or_file: A benchmark's name, such as "mieb", or a suite file.
        encoder: One, a list, or a dict of them by name. They take the place of any that the file lists.
        out: Each run goes to `out/DATASET/ENCODER`, beside the tables and `suite.yaml`.
        only: The tasks or datasets to run. The default is all.
        data: A local copy of the data, by task. It must be what the file fixes.
        intervals: Whether the paper's table shows them.
        **options: Those of the machine, such as `device`, and those that say which weights one encoder has.
    """
    return prepare_suite(name_or_file, encoder, Path(out), only, data or {}, options).run(intervals=intervals)


def prepare_suite(
    name_or_file: PathLike,
    encoder: object,
    out: Path,
    only: str | Sequence[str] | None,
    data: Mapping[str, PathLike],
    options: Mapping[str, object],
) -> "SuiteRunner":
    spec = load_suite(name_or_file, with_encoders=encoder is None)
    spec = with_encoders(with_tasks(spec, only, data), encoder, options)
    from cmc_eval.suites.runner import SuiteRunner  # a fault in the file shows before the engine is imported

    return SuiteRunner(spec, out, source_file=None if name_or_file in suite_names() else file_of(name_or_file))
