"""Opens the probe of a run, whatever it predicts."""

import json
import pkgutil
from pathlib import Path

from cmc_eval.core.options.groups import PathLike
from cmc_eval.errors import InputError, explained
from cmc_eval.methods.ridge import Ridge
from cmc_eval.models.probe_model import ProbeModel
from cmc_eval.models.registration import MODELS
from cmc_eval.report.result import Result
from cmc_eval.report.run_folder import PROBE, RECORD


def open_probe(run: Result | PathLike) -> ProbeModel:
    """Return the probe of a `Result` or of a run's folder, or the one that is saved in a folder of its own."""
    if not isinstance(run, Result):
        folder = Path(run).expanduser()
        if (folder / "config.json").is_file():
            if not (folder.name == PROBE and (folder.parent / RECORD).is_file()):
                return _load(folder)
            folder = folder.parent
        run = Result.load(folder)

    if run.probe is not None:
        return run.probe
    if run.folder is None or not (run.folder / PROBE).is_dir():
        source = "precomputed features" if run.encoder.get("precomputed") else f"the protocol {run.protocol['name']}"
        raise InputError(
            f"{run.folder or 'The run'} has no saved probe; it was made with {source}. Run `cmc-eval probe` with an "
            "encoder and the default protocol."
        )
    probe = _load(run.folder / PROBE)
    if run.protocol["name"] == Ridge.name:  # the record says so also where the probe's config does not
        probe.config.update({"gives_probabilities": Ridge.gives_probabilities, "tag_threshold": Ridge.tag_threshold})
    return probe


def _load(folder: Path) -> ProbeModel:
    with explained(f"{folder / 'config.json'} is not a probe's config", "Copy the run again."):
        model_type = json.loads((folder / "config.json").read_bytes())["model_type"]
    for registration in MODELS:
        model_class = pkgutil.resolve_name(registration.model)
        if issubclass(model_class, ProbeModel) and model_class.config_class.model_type == model_type:
            return model_class.from_pretrained(folder)
    raise InputError(
        f"{folder} holds a model of the type {model_type!r}, and no probe. Give a folder that --out wrote."
    )
