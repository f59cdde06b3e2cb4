"""Tells a run that has finished, with the same identity, from one that is still to do."""

import json
from pathlib import Path

from cmc_eval.encoders.fingerprints import json_fingerprint
from cmc_eval.engine.identity import Identity
from cmc_eval.errors import InputError
from cmc_eval.files.atomic import write_text
from cmc_eval.report.result import Result
from cmc_eval.report.run_folder import OUTCOMES, STAMP


def finished_run(folder: Path, identity: Identity) -> Result | None:
    """The run in `folder`, if it is whole and was made with this identity."""
    try:
        result = Result.load(folder)
        stamp = json.loads((folder / STAMP).read_bytes())
    except (InputError, OSError, ValueError):
        return None
    return result if stamp == _stamp(identity, result) and (folder / OUTCOMES).is_file() else None


def mark_finished(folder: Path, identity: Identity, result: Result) -> None:
    """The stamp names `result`, and not what the folder holds by now, which another process may have written."""
    write_text(folder / STAMP, json.dumps(_stamp(identity, result), indent=2) + "\n")


def _stamp(identity: Identity, result: Result) -> dict[str, str]:
    as_stored = json.loads(json.dumps(result.to_dict()))
    return {**identity, "record": json_fingerprint(as_stored)}
