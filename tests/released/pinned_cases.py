"""Small seeded runs of each task and protocol. `pinned_scores.json` holds what the first release gave for them."""

import io

import av
import datasets
import numpy as np

from cmc_eval import probe, retrieve
from tests import mask_scenes
from tests.image_text_models import captioned, distinct_captions, labelled, noise_pictures, save_model
from tests.tiny import tinted_data, tinted_split, tiny_encoder

SGD = {"protocol": "cmc", "epochs": 4, "train_batch_size": 32}


def clip(rng, label):
    frames = rng.integers(0, 90, (4, 16, 16, 3)) + rng.integers(0, 60, 3)
    frames[..., label] += 25
    buffer = io.BytesIO()
    with av.open(buffer, "w", "avi") as container:
        stream = container.add_stream("ffv1", rate=25, width=16, height=16, pix_fmt="bgr0")
        for frame in [*(av.VideoFrame.from_ndarray(each.astype(np.uint8), "rgb24") for each in frames), None]:
            container.mux(stream.encode(frame))
    return buffer.getvalue()


def video_split(groups, seed):
    """Two clips of each source video."""
    rng, sources = np.random.default_rng(seed), np.arange(groups).repeat(2)
    rows = {
        "video": [{"bytes": clip(rng, source % 3), "path": None} for source in sources],
        "label": sources % 3,
        "group": [f"{seed}-{source}" for source in sources],
    }
    kinds = {"video": datasets.Video(decode=False), "label": datasets.ClassLabel(names=["red", "green", "blue"])}
    return datasets.Dataset.from_dict(rows, datasets.Features(**kinds, group=datasets.Value("string")))


def video_data():
    return datasets.DatasetDict(train=video_split(24, 0), test=video_split(12, 1))


def caption_data():
    captions = iter(distinct_captions(24))
    return captioned(noise_pictures(12), [[next(captions) for _ in range(1 + row % 3)] for row in range(12)])


def images(**options):
    more = {"validation": tinted_split(60, 2, 15)} if options.pop("given_validation", False) else {}
    return lambda _: probe(tiny_encoder(), {**tinted_data(120, 60, 15), **more}, layers="all", **options)


def videos(**options):
    return lambda _: probe(tiny_encoder(), video_data(), layers="all", **options)


def masks(**options):
    more = {"validation": mask_scenes.scenes(5, 2)} if options.pop("given_validation", False) else {}
    return lambda _: probe(mask_scenes.tiny_encoder(), mask_scenes.scene_data(**more), **mask_scenes.QUICK | options)


CASES = {
    "logreg": images(),
    "logreg with a validation split": images(given_validation=True),
    "logreg with a fixed strength": images(l2=0.3, pooling="grid", last_blocks=2),
    "logreg over seeds": images(seeds=3, seed=4),
    "logreg with few shots": images(shots=3),
    "knn": images(protocol="knn"),
    "knn with few shots": images(protocol="knn", shots=4, seeds=2),
    "cmc": images(**SGD),
    "video": videos(frames=2),
    "video in clips": videos(protocol="knn", frames=1, clips=2),
    "video with cmc": videos(frames=2, **SGD),
    "masks": masks(layers="all"),
    "masks over seeds": masks(seeds=2),
    "masks with a decoder": masks(head="decoder", learning_rates=[0.003], epochs=2, given_validation=True),
    "retrieval": lambda folder: retrieve(save_model(folder, "clip"), caption_data()),
    "zero-shot": lambda folder: retrieve(
        save_model(folder, "siglip"), labelled(["red", "green", "blue", "dark", "grey", "wall", "red wall"], 35)
    ),
}


def pinned_part(result):
    """All but intervals, wording, times and whatever hashes an encoded file."""
    record = result.to_dict()
    return {
        "task": result.task,
        "dataset": {key: value for key, value in result.dataset.items() if "fingerprint" not in key},
        "protocol": {key: value for key, value in result.protocol.items() if key != "interval"},
        "layers": [{key: value for key, value in layer.items() if key != "intervals"} for layer in result.layers],
        **{key: record[key] for key in ("selected_layer", "scores", "spread")},
        "keys": {
            **{key: sorted(record[key]) for key in ("encoder", "dataset", "protocol", "details", "timings", "device")},
            "record": sorted(record),
            "outcomes": sorted(result.outcomes),
        },
    }
