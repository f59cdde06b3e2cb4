"""`suite --list`: the suites that can be named, or the tasks of one."""

from cmc_eval.core.options.groups import PathLike
from cmc_eval.core.sections import Table
from cmc_eval.core.suite_spec import ListedDataset
from cmc_eval.errors import InputError
from cmc_eval.report.summary import table_text
from cmc_eval.suites.catalog import load_suite, suite_names


def list_suites() -> str:
    rows = []
    for name in suite_names():
        try:
            spec = load_suite(name)
        except InputError as error:  # one package's fault must not hide the others
            rows.append([name, "-", str(error)])
        else:
            rows.append([name, spec.benchmark.version if spec.benchmark else "-", str(len(spec.datasets))])
    return f"{table_text(Table(['name', 'version', 'tasks'], rows))}\n\n`cmc-eval suite NAME --list` shows its tasks."


def list_tasks(config: PathLike) -> str:
    spec = load_suite(config, with_encoders=False)
    header = ["task", "protocol", "data", "items", "fingerprint", "published scores"]
    return table_text(Table(header, [_describe(task, spec.options.get("protocol")) for task in spec.datasets]))


def _describe(task: ListedDataset, shared_protocol: object) -> list[str]:
    return [
        task.name,
        str(task.options.get("protocol") or shared_protocol or "default"),
        "not found" if task.source is None else str(task.source),
        ", ".join(f"{size:,} {split}" for split, size in task.pins.sizes.items() if " of " not in split) or "-",
        "yes" if task.pins.fingerprints or task.pins.file_fingerprints else "-",
        str(len(task.published) or "-"),
    ]
