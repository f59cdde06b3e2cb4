"""Pre-trains a CMC encoder on a dataset's views."""

import copy
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Unpack, cast

import datasets
import numpy as np
import torch
import xxhash
from transformers import TrainerCallback, TrainingArguments
from transformers.integrations import get_available_reporting_integrations

from cmc_eval.cmc.encoder.backbone import cmc_preprocessing
from cmc_eval.cmc.encoder.config import CMCConfig
from cmc_eval.cmc.encoder.model import CMCModel
from cmc_eval.cmc.encoder.view_reader import ViewReader, refuse_missing_columns
from cmc_eval.cmc.options import PretrainOptions
from cmc_eval.cmc.pretraining import run_folder
from cmc_eval.cmc.pretraining.crops import RandomCrops, collate_crops
from cmc_eval.cmc.pretraining.loss import MemoryBank, view_pairs
from cmc_eval.cmc.pretraining.settings import PretrainSettings
from cmc_eval.cmc.pretraining.trainer import ContrastiveTrainer
from cmc_eval.core.options.groups import OVERLAP, DatasetOptions, MachineOptions, PathLike
from cmc_eval.core.options.option import checked_options, declared
from cmc_eval.core.runtime.machine import Runtime
from cmc_eval.core.runtime.precision import full_float32
from cmc_eval.core.runtime.training import training_arguments
from cmc_eval.data.content import item_digests
from cmc_eval.data.examples import Split, find_copies
from cmc_eval.data.facts import DatasetFacts, describe
from cmc_eval.data.labels import is_unlabeled
from cmc_eval.data.load import DatasetSource, as_dataset
from cmc_eval.data.overlap import train_without_overlap
from cmc_eval.data.source import CacheDir
from cmc_eval.data.splits import standard_split
from cmc_eval.data.summary import what_was_read
from cmc_eval.encoders.layers import listed_names
from cmc_eval.encoders.readers import FrameSampling
from cmc_eval.engine.probe_callback import ProbeCallback
from cmc_eval.errors import InputError, unknown_name
from cmc_eval.features.camera import require_camera
from cmc_eval.files.pixels import PHOTOS
from cmc_eval.report.summary import printable

logger = logging.getLogger(__name__)


@full_float32()
def pretrain(
    config: CMCConfig,
    dataset: DatasetSource,
    *,
    out: PathLike,
    resume: bool = False,
    save_every: int = 500,
    log_every: int = 50,
    probe_every: int | None = None,
    callbacks: Sequence[TrainerCallback] = (),
    report_to: str | Sequence[str] = "none",
    device: str | None = None,
    workers: int | None = None,
    cache_dir: CacheDir = None,
    **settings: Unpack[PretrainOptions],
) -> CMCModel:
    """Train the networks of `config` to match each other's views of `dataset`, and write the model folder `out`.

    Args:
        config: The views and their networks.
        dataset: A `DatasetDict`, or what `load_dataset` takes. Its test split is never trained on.
        resume: Continue from the last checkpoint in `out`, if there is one.
        save_every, log_every, probe_every: Steps between checkpoints, log lines and kNN probes.
        callbacks, report_to: As in `transformers.Trainer` and `TrainingArguments`.
        workers: Processes that decode and crop.
        settings: The other flags of `cmc-eval pretrain`, with underscores: `epochs=10`, `negatives="bank"`,
            `data_dir=...` and so on. The dataset's `--config` is `dataset_config`.
    """
    dataset_options, overlap, training = _sort_keywords(settings, cache_dir)
    folder = Path(out)
    checked_options({"workers": workers}, declared(MachineOptions))
    runtime = Runtime.choose(device, training.precision, cache_dir, workers=workers)
    processes = runtime.processes
    _check_plan(config, training, processes.size)
    _check_intervals(save_every=save_every, log_every=log_every, probe_every=probe_every)
    _check_tools(training, runtime, report_to)
    processes.join(runtime.device)
    processes.on_main(lambda: run_folder.refuse_used_folder(folder, resume=resume))

    with processes.main_first():
        data = as_dataset(dataset, dataset_options)
    facts = describe(data)
    logger.info("Read %s.", printable(what_was_read(data, "pre-training", "")))
    facts.pixels.require_channels(3, facts.name)
    require_camera(config.views, facts, config.intrinsics)
    splits = _training_splits(data, training.splits)
    if overlap is None:
        overlap = "keep" if facts.is_official else "drop"
    if overlap == "drop":
        splits = _apart_from_test(splits, data, runtime)
    training = _with_defaults_settled(training, list(splits), facts)
    crops = _random_crops(config, splits, facts, training, cache_dir)
    model = _initial_model(config, crops, facts, training, runtime)

    trainer_options = _trainer_options(training, runtime)
    trainer_options.update(output_dir=str(folder), save_steps=save_every, logging_steps=log_every, report_to=report_to)
    with run_folder.claimed(folder, processes, resume=resume):
        if run_folder.is_finished(folder, model.config):
            logger.info("%s has already finished.", folder)
            return CMCModel.from_pretrained(folder)
        checkpoint = run_folder.last_checkpoint(folder, model.config)
        if resume and checkpoint:
            logger.info("Resuming from %s.", checkpoint)
        elif resume:
            logger.info("%s has no checkpoint; starting.", folder)
        with training_arguments(runtime, training.seed, training.batch_size, **trainer_options) as arguments:
            trainer = _build_trainer(model, crops, training, arguments, callbacks)
            if probe_every:
                trainer.add_callback(ProbeCallback(trainer, data, every=probe_every, cache_dir=cache_dir))
            trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)

        model = trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False).eval()
        state = trainer.state
        if state.global_step < state.max_steps:
            logger.warning("Stopped at step %d of %d; resume to finish.", state.global_step, state.max_steps)
        else:
            processes.on_main(lambda: run_folder.save_final(folder, model, state.log_history))
    return model


def _sort_keywords(
    keywords: Mapping[str, object], cache_dir: CacheDir
) -> tuple[DatasetOptions, str | None, PretrainSettings]:
    """Return `pretrain`'s keywords, checked and sorted: those for the dataset, `overlap`, and those for training."""
    remaining = {**keywords, "cache_dir": cache_dir}
    remaining["config"] = remaining.pop("dataset_config", None)
    declarations = declared(DatasetOptions)
    dataset_keywords = {name: remaining.pop(name, None) for name in declarations}
    dataset_options = cast(DatasetOptions, checked_options(dataset_keywords, declarations))
    overlap_option = checked_options({"overlap": remaining.pop("overlap", None)}, {"overlap": OVERLAP})
    overlap = cast(str | None, overlap_option.get("overlap"))
    return dataset_options, overlap, PretrainSettings.from_keywords(remaining)


def _check_plan(config: CMCConfig, settings: PretrainSettings, process_count: int) -> None:
    if not isinstance(config, CMCConfig):
        raise InputError(f"config: expected a CMCConfig, got {type(config).__name__}.")
    if len(config.views) < 2:
        raise InputError(f"Pre-training contrasts two or more views, got only {config.views[0]}. Try --views L,ab.")
    if not config.embedding_size:
        raise InputError("Pre-training contrasts embeddings, so embedding_size must be at least 1.")
    if settings.core_view is not None and settings.core_view not in config.views:
        raise unknown_name("core view", settings.core_view, config.views)
    if settings.batch_size % process_count or settings.batch_size < 2 * process_count:
        raise InputError(
            f"--batch-size is shared among {process_count} processes, so it must be a multiple of {process_count} "
            f"and at least {2 * process_count}; got {settings.batch_size}."
        )


def _check_intervals(**intervals: int | None) -> None:
    for name, steps in intervals.items():
        if steps is not None and steps < 1:
            raise InputError(f"{name} must be at least 1, got {steps}.")


def _check_tools(settings: PretrainSettings, runtime: Runtime, report_to: str | Sequence[str]) -> None:
    if settings.precision == "fp16" and runtime.device.type == "cpu":
        raise InputError("Trainer has no fp16 on a CPU. Use --precision fp32 or bf16.")
    installed = ["none", *get_available_reporting_integrations()]
    integrations = [report_to] if isinstance(report_to, str) else report_to
    for name in integrations:
        if name not in installed:
            raise InputError(f"Cannot report to {name!r}. Install it, or choose from: {', '.join(installed)}.")


def _scored_split(data: datasets.DatasetDict) -> str:
    """Return the name of the split that a probe will score, whether the dataset has it or not."""
    if "test" in data and not is_unlabeled(data["test"]):
        return "test"
    return "validation"


def _training_splits(data: datasets.DatasetDict, asked: Sequence[str] | None) -> dict[str, datasets.Dataset]:
    if asked is None:
        asked = [name for name in ("train", "unlabeled") if name in data] or ["train"]
    names = [standard_split(name) or name for name in listed_names(asked)]
    if not names:
        raise unknown_name("split", "", data)
    forbidden = {"test", _scored_split(data)}
    for name in names:
        if name in forbidden:
            raise InputError(f"Probes are scored on the {name} split, so pre-training never reads it. Use train.")
        if name not in data:
            raise unknown_name("split", name, data)
    return {name: data[name] for name in names}


def _apart_from_test(
    splits: dict[str, datasets.Dataset], data: datasets.DatasetDict, runtime: Runtime
) -> dict[str, datasets.Dataset]:
    """Return the splits without the items that share a group or a picture with the split that a probe will score."""
    scored = _scored_split(data)
    if scored not in data:
        return splits
    test = Split(scored, data[scored], runtime).all_rows()
    examples = {name: Split(name, rows, runtime).all_rows() for name, rows in splits.items()}
    find_copies([test, *examples.values()], runtime)
    return {name: splits[name].select(train_without_overlap(examples[name], [test]).rows) for name in splits}


def _with_defaults_settled(settings: PretrainSettings, splits: list[str], facts: DatasetFacts) -> PretrainSettings:
    """Return the settings as the model records them: with a value for each default that depends on the rest."""
    crop = settings.crop
    if crop is None:
        crop = "patch" if facts.is_official_nyu else "resized"
    if crop != "patch" and settings.frame_scale != 1:
        raise InputError("--frame-scale does not apply to resized crops. Leave it out, or give --crop patch.")
    return replace(settings, splits=splits, crop=crop, learning_rate=settings.rate, warmup=settings.warmup_share)


def _random_crops(
    config: CMCConfig,
    splits: dict[str, datasets.Dataset],
    facts: DatasetFacts,
    settings: PretrainSettings,
    cache_dir: CacheDir,
) -> RandomCrops:
    views = config.view_set()
    for split in splits.values():
        refuse_missing_columns(views.names, split.column_names, facts)
    if settings.ignore_index is not None:
        facts = replace(facts, ignore_index=settings.ignore_index)
    sampling = FrameSampling(frames=1) if "video" in facts.columns else None
    reader = ViewReader(
        config, views, replace(cmc_preprocessing(config), pixels=facts.pixels), facts, sampling, cache_dir
    )
    min_area = None if settings.crop == "patch" else settings.min_crop_area
    crops = RandomCrops(splits, reader, min_area, settings.seed, settings.frame_scale)
    if len(crops) < settings.batch_size:
        raise InputError(f"There are only {len(crops)} items to train on. Give a --batch-size of at most that.")
    logger.info("Pre-training %s on %d items of %s.", ", ".join(views.names), len(crops), " and ".join(splits))
    return crops


def _initial_model(
    config: CMCConfig, crops: RandomCrops, facts: DatasetFacts, settings: PretrainSettings, runtime: Runtime
) -> CMCModel:
    """Return seeded weights, with the run's record: its settings, its data's fingerprint and every item's digest."""
    seen_items, fingerprint = runtime.processes.on_main(lambda: _identify_data(crops, facts, runtime.cache_dir))
    config = copy.deepcopy(config)
    config.num_seen_items = len(seen_items)
    config.pretraining = {"dataset": facts.name, "dataset_config": facts.config, "dataset_fingerprint": fingerprint}
    config.pretraining |= asdict(settings)
    if facts.pixels != PHOTOS:
        config.pretraining["pixels"] = facts.pixels.to_dict()
    if facts.depth_holes is not None:
        config.pretraining["depth_holes"] = facts.depth_holes
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        model = CMCModel(config)
    model.seen_items.copy_(torch.from_numpy(seen_items))
    return model


def _identify_data(crops: RandomCrops, facts: DatasetFacts, cache_dir: Path) -> tuple[np.ndarray, str]:
    """Return the digest of each image or video, and a fingerprint of all that the views are made from."""
    digests_by_column = []
    for column in crops.reader.columns:
        digests = [item_digests(split, column, cache_dir=cache_dir) for split in crops.splits.values()]
        digests_by_column.append(np.concatenate(digests))
    picture_digests, *other_columns = digests_by_column

    fingerprint = xxhash.xxh3_128(picture_digests.tobytes())
    fingerprint.update(repr((facts.depth_scale, crops.reader.camera)).encode())
    for column_digests in other_columns:
        fingerprint.update(column_digests.tobytes())
    return picture_digests, fingerprint.hexdigest()


def _trainer_options(settings: PretrainSettings, runtime: Runtime) -> dict[str, object]:
    return {
        "num_train_epochs": settings.epochs,
        "learning_rate": settings.rate,
        "lr_scheduler_type": "cosine",
        "warmup_steps": settings.warmup_share,
        "ddp_broadcast_buffers": False,
        "dataloader_drop_last": True,
        "dataloader_pin_memory": runtime.device.type == "cuda",
        "remove_unused_columns": False,
        "logging_strategy": "steps",
        "logging_nan_inf_filter": False,
        "save_strategy": "steps",
        "save_total_limit": 2,
    }


def _build_trainer(
    model: CMCModel,
    crops: RandomCrops,
    settings: PretrainSettings,
    args: TrainingArguments,
    callbacks: Sequence[TrainerCallback],
) -> ContrastiveTrainer:
    views = list(model.config.views)
    bank = None
    if settings.negatives == "bank":
        bank = MemoryBank(
            len(crops),
            len(views),
            model.config.embedding_size,
            negatives=settings.bank_negatives,
            momentum=settings.bank_momentum,
            seed=settings.seed,
        )
    # Or Trainer multiplies the batch by the GPUs in sight. Several go through torchrun.
    args._n_gpu = min(args.n_gpu, 1)
    model.to(args.device)
    optimizer: torch.optim.Optimizer
    if settings.optimizer == "adamw":
        optimizer = torch.optim.AdamW(model.parameters(), settings.rate, weight_decay=settings.weight_decay)
    else:
        optimizer = torch.optim.SGD(model.parameters(), settings.rate, momentum=0.9, weight_decay=settings.weight_decay)
    core_view = views.index(settings.core_view) if settings.core_view else None
    return ContrastiveTrainer(
        pairs=view_pairs(len(views), core_view),
        temperature=settings.temperature,
        bank=bank,
        model=model,
        args=args,
        train_dataset=crops,
        data_collator=collate_crops,
        optimizers=(optimizer, None),
        callbacks=list(callbacks),
    )
