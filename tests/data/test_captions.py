import json

import pandas as pd
import pytest

from cmc_eval import InputError, load_dataset
from cmc_eval.data.facts import describe
from tests.data.builders import contents, encoded, noise, write

CAPTIONS = {"a b.png": ["A dog, running", 'The "café" sign; at night'], "c.png": ["NA", "2 cats"]}
IMAGES = {name: encoded(noise(seed)) for seed, name in enumerate(CAPTIONS)}
PAIRS = [(name, text) for name, texts in CAPTIONS.items() for text in texts]
LONG = pd.DataFrame(PAIRS, columns=["image", "caption"])
CSV = LONG.to_csv(index=False)
LISTS = [{"file_name": name, "captions": texts} for name, texts in CAPTIONS.items()]
COCO = {
    "images": [{"id": 9, "file_name": "c.png"}, {"id": 4, "file_name": "a b.png"}],
    "annotations": [{"id": 0, "image_id": 9 if name == "c.png" else 4, "caption": f"{text}\n"} for name, text in PAIRS],
}
KARPATHY = [
    {"filename": name, "split": "test", "sentences": [{"raw": text} for text in texts]}
    for name, texts in CAPTIONS.items()
]
WIDE = [[name, *texts] for name, texts in CAPTIONS.items()]
FORMS = {
    "plain": {"captions.csv": CSV},
    "semicolons": {"captions.csv": LONG.to_csv(index=False, sep=";")},
    "tabs": {"captions.tsv": LONG.to_csv(index=False, sep="\t")},
    "byte-order mark": {"captions.csv": CSV.encode("utf-8-sig")},
    "utf-16": {"captions.txt": LONG.to_csv(index=False, sep="\t").encode("utf-16")},
    "windows-1252": {"captions.csv": CSV.encode("cp1252")},
    "crlf and blank rows": {"captions.csv": CSV.replace("\n", "\r\n,\r\n\r\n")},
    "title": {"captions.csv": f"My captions\n\n{CSV}"},
    "no header": {"captions.csv": LONG.to_csv(index=False, header=False)},
    "pandas index": {"captions.csv": LONG.to_csv()},
    "letter case": {"Captions.CSV": CSV.replace("image,caption", "File Name,TEXT").replace("c.png", "C.PNG")},
    "all quoted": {"captions.csv": LONG.to_csv(index=False, quoting=1)},
    "columns swapped": {"data.csv": LONG[["caption", "image"]].to_csv(index=False)},
    "paths from another machine": {"captions.csv": CSV.replace("c.png", "C:\\photos\\images\\c.png")},
    "no suffixes": {"captions.csv": CSV.replace(".png", "").replace("image,", "image_id,")},
    "a column per caption": {"captions.csv": pd.DataFrame(WIDE, columns=["image", "caption_0", "caption_1"]).to_csv()},
    "a repeated column": {"captions.csv": pd.DataFrame(WIDE, columns=["image", "caption", "caption"]).to_csv()},
    "lists in cells": {"captions.csv": pd.DataFrame(LISTS).to_csv(index=False)},
    "flickr tokens": {"Flickr8k.token.txt": "".join(f"{name}#{n}\t{text}\n" for n, (name, text) in enumerate(PAIRS))},
    "json lines": {"captions.jsonl": "\r\n\r\n".join(map(json.dumps, LISTS))},
    "json lines named json": {"captions.json": LONG.to_json(orient="records", lines=True)},
    "imagefolder": {"images/metadata.jsonl": "\n".join(json.dumps({"file_name": n, "text": t}) for n, t in PAIRS)},
    "json list": {"captions.json": json.dumps(LISTS, indent=2).encode("utf-16")},
    "json object": {"captions.json": json.dumps(CAPTIONS)},
    "coco": {"annotations/captions.json": json.dumps(COCO)},
    "karpathy": {"dataset_flickr.json": json.dumps({"images": KARPATHY})},
    "text beside each": {f"images/{name[:-4]}.txt": "\n".join(texts) for name, texts in CAPTIONS.items()},
}


def folder(root, files):
    write(root / "images", IMAGES)
    return write(root, files)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_captions(tmp_path, form):
    data = load_dataset(folder(tmp_path, FORMS[form]))
    assert contents(data) == {"test": [{"image": IMAGES[name], "captions": texts} for name, texts in CAPTIONS.items()]}
    assert describe(data).columns == ("image", "captions")
    assert [finding.code for finding in describe(data).findings] == (["title_skipped"] if form == "title" else [])


@pytest.mark.parametrize("tables", ["{split}/captions.csv", "annotations/captions_{split}2017.csv", "{split}.csv"])
def test_splits_with_the_same_file_names(tmp_path, tables):
    for split in ("train", "val"):
        write(
            tmp_path, {f"{split}/1.png": IMAGES["c.png"], tables.format(split=split): f"image,caption\n1.png,{split}"}
        )
    data = load_dataset(tmp_path)
    assert {name: split["captions"][:] for name, split in data.items()} == {
        "train": [["train"]],
        "validation": [["val"]],
    }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"captions.csv": CSV + "gone.png,A cat"}, r"line 6 names 'gone\.png'"),
        ({"captions.csv": "image,caption\nc.png,A cat"}, r"a b\.png: no caption"),
        ({"captions.csv": "image,caption\nc.png,A cat\na b.png,"}, r"line 3: .*a b\.png has no caption"),
        ({"captions.csv": CSV + "c.png,A cat, unquoted"}, "line 6: expected 2 cells"),
        ({"captions.csv": CSV + "../outside.png,A cat"}, "which is not in"),
        ({"captions.csv": "photo_ref,words\n1,2"}, "Name them image and caption"),
        ({"captions.csv": CSV, "captions.json": json.dumps(COCO)}, "Keep one"),
        ({"data.csv": LONG.to_csv(index=False, header=False)}, "no header"),
        ({"data.csv": LONG.assign(label="x").to_csv()}, "several targets"),
        ({"captions.csv": LONG.assign(split=["train", "test"] * 2).to_csv()}, "second split"),
        ({"captions.jsonl": json.dumps(LISTS[0]) + "\n{oops"}, "line 2 is not valid JSON"),
        ({"captions.json": json.dumps(COCO | {"images": COCO["images"][:1]})}, "not COCO JSON"),
        ({"labels.csv": "picture_ref,kind\n77,cat"}, "Name them image and label"),
    ],
    ids=range(13),
)
def test_faults_are_named(tmp_path, files, message):
    write(tmp_path, ["outside.png"])
    with pytest.raises(InputError, match=message):
        load_dataset(folder(tmp_path / "set", files))


def test_a_table_of_labels(tmp_path):
    table = "file_name,label,split,group\na b.png,dog,train,p1\nc.png,cat,val,p2"
    data = load_dataset(folder(tmp_path, {"labels.csv": table}))
    assert contents(data) == {
        "train": [{"image": IMAGES["a b.png"], "label": 1, "group": "p1"}],
        "validation": [{"image": IMAGES["c.png"], "label": 0, "group": "p2"}],
    }


@pytest.mark.parametrize("withheld", ["", "-1"])
def test_withheld_labels_are_no_class(tmp_path, withheld):
    data = load_dataset(
        folder(tmp_path, {"labels.csv": f"image,label,split\na b.png,dog,train\nc.png,{withheld},test"})
    )
    assert (describe(data).class_names, data["test"]["label"][:]) == (("dog",), [-1])
