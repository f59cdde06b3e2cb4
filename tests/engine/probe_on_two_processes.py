"""What each process of test_processes.py runs."""

import json
import os
import sys
from pathlib import Path

from cmc_eval import Result, probe
from cmc_eval.data import content
from cmc_eval.features.store import ShardFolder
from tests.tiny import tinted_data, tiny_encoder

SIZES = {"train": 101, "test": 67, "tint": 15}  # neither divides by two, or by a shard
CMC = {"protocol": "cmc", "epochs": 2, "train_batch_size": 16}

if __name__ == "__main__":
    folder, seen = Path(sys.argv[1]), {"shards": [], "saves": 0}
    write, save = ShardFolder.write, Result.save

    def counted_write(entry, shard, values):
        seen["shards"].append(str(entry.shard_path(shard)))
        write(entry, shard, values)

    def counted_save(result, out):
        seen["saves"] += 1
        save(result, out)

    ShardFolder.write, Result.save = counted_write, counted_save
    shared = {"layers": "all", "device": "cpu"}
    logreg = probe(tiny_encoder(), tinted_data(**SIZES), cache_dir=folder / "cache", out=folder / "logreg", **shared)
    seen |= {"scores": logreg.scores, "logreg_shards": list(seen["shards"])}
    cmc = probe(tiny_encoder(), tinted_data(train=101), cache_dir=folder / "cmc", **shared, **CMC)
    seen |= {"cmc": cmc.scores, "head": cmc.probe.heads[0].weight.sum().item()}
    hashed, content_digest = [], content.content_digest
    content.content_digest = lambda source: hashed.append(source) or content_digest(source)
    content._SETTLED_SECONDS = -60
    probe(tiny_encoder(), folder / "files", cache_dir=folder / "of files", l2=1, device="cpu")
    seen["hashed"] = hashed
    (folder / f"{os.environ['RANK']}.json").write_text(json.dumps(seen))
