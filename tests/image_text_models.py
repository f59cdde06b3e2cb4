"""Tiny image-text models saved as transformers saves real ones, and small captioned datasets."""

import datasets
import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = ["<pad>", "<unk>", "<s>", "</s>", "a", "photo", "of", ".", "red", "green", "blue", "dark", "grey", "wall"]
MAX_LENGTH = 12


def save_model(folder, family):
    small = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = {"vocab_size": len(WORDS), "max_position_embeddings": MAX_LENGTH}
    text |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    towers = {"text_config": small | text, "vision_config": small | {"image_size": 16, "patch_size": 8}}
    torch.manual_seed(0)
    if family == "clip":
        model = transformers.CLIPModel(transformers.CLIPConfig(**towers, projection_dim=8))
        processor = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
    else:
        model = transformers.SiglipModel(transformers.SiglipConfig(**towers))
        processor = transformers.SiglipImageProcessor(size={"height": 16, "width": 16})
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 2), ("</s>", 3)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", unk_token="<unk>")
    for part in (model, processor, tokenizer):
        part.save_pretrained(folder)
    return folder


def own_embeddings(folder, images, texts):
    """Unit vectors from the model's own forward pass and processors."""
    model = transformers.AutoModel.from_pretrained(folder).eval()
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)(images=images, return_tensors="pt")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer(texts, padding="max_length", max_length=MAX_LENGTH, truncation=True, return_tensors="pt")
    names = ["input_ids"] if model.config.model_type == "siglip" else ["input_ids", "attention_mask"]
    with torch.no_grad():
        output = model(**pixels, **{name: tokens[name] for name in names})
    return output.image_embeds.numpy(), output.text_embeds.numpy()


def noise_pictures(count, seed=0):
    rng = np.random.default_rng(seed)
    return [Image.fromarray(rng.integers(0, 256, (2, 2, 3), np.uint8)).resize((16, 16)) for _ in range(count)]


def distinct_captions(count, seed=0):
    rng = np.random.default_rng(seed)
    found = {}
    while len(found) < count:
        found[" ".join(rng.choice(WORDS[4:], rng.integers(2, 9)))] = None
    return list(found)


def captioned(images, captions):
    features = datasets.Features(image=datasets.Image(), captions=datasets.List(datasets.Value("string")))
    return datasets.DatasetDict(test=datasets.Dataset.from_dict({"image": images, "captions": captions}, features))


def labelled(names, count=20):
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=names))
    rows = [{"image": noise_pictures(count, seed), "label": np.arange(count) % len(names)} for seed in (0, 1)]
    train, test = (datasets.Dataset.from_dict(each, features) for each in rows)
    return datasets.DatasetDict(train=train, test=test)
