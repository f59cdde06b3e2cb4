import contextlib
import math
import random

import pytest
import yaml

from cmc_eval import InputError
from cmc_eval.suites.selection import with_encoders, with_tasks
from cmc_eval.suites.suite_file import read_suite

CLEAN = """encoders:
  - timm/resnet18
  - encoder: ada/vit
    name: café
    pooling: cls
datasets:
  - digits
  - dataset: data/pets
    image_size: 96
options:
  l2: 0.001
  layers: all
  allow_partial: true
  learning_rates: [0.1, 0.3]
"""
FORMS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank rows": CLEAN.replace("\n", "  \n\t\n"),
    "title": "My suite, March\n\n" + CLEAN,
    "document mark": f"# mine\n---\n{CLEAN}",
    "tabs": CLEAN.replace("\n  ", "\n\t").replace(": ", ":\t"),
    "a tab a level": CLEAN.replace("  ", "\t"),
    "a tab for four spaces": CLEAN.replace("    ", "\t"),
    "fenced": f"```yaml\n{CLEAN}```\n",
    "no-break spaces": CLEAN.replace(" ", "\u00a0"),
    "letter case": CLEAN.replace("encoders", "Encoders").replace("cls", "CLS").replace(": all", ": ALL"),
    "dataset's case": CLEAN.replace("- digits", "- {dataset: Digits, name: digits}"),
    "flags": CLEAN.replace("image_size", "--image-size").replace("allow_partial: true", "Allow Partial: Yes"),
    "decimal commas": CLEAN.replace("0.001", "0,001").replace("[0.1, 0.3]", "0,1; 0,3"),
    "exponent": CLEAN.replace("0.001", "1e-3").replace("96", "096").replace("[0.1, 0.3]", "0.1,0.3"),
    "quoted": CLEAN.replace("96", '"96"').replace("cls", "'cls'").replace("ada/vit", "“ada/vit”"),
    "backslash": CLEAN.replace("data/pets", "data\\pets"),
    "merge": CLEAN.replace("image_size: 96", "<<: {image_size: 96}"),
    "empty item": CLEAN.replace("datasets:", "  -\ndatasets:"),
}


@pytest.fixture
def read(tmp_path):
    (tmp_path / "data" / "pets").mkdir(parents=True)

    def read(content):
        (tmp_path / "suite.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return with_encoders(with_tasks(read_suite(tmp_path / "suite.yaml"), None, {}), None, {}).entries()

    return read


def test_each_encoder_meets_each_dataset(read, tmp_path):
    entries = read(CLEAN)
    assert [str(each.folder) for each in entries] == ["digits/resnet18", "digits/café", "pets/resnet18", "pets/café"]
    assert (entries[3].encoder.source, entries[3].dataset.source) == ("ada/vit", str(tmp_path / "data" / "pets"))
    shared = {"l2": 0.001, "layers": "all", "allow_partial": True, "learning_rates": [0.1, 0.3]}
    assert [entries[0].options, entries[3].options] == [shared, shared | {"pooling": "cls", "image_size": 96}]


@pytest.mark.parametrize("form", FORMS)
def test_as_people_save_it(read, form):
    assert read(FORMS[form]) == read(CLEAN)


def test_curly_quotes_count_only_around_a_whole_value(read, tmp_path):
    (tmp_path / "Ada\u2019s \u201cpets\u201d").mkdir()
    text = "encoders: [\u2018resnet18\u2019, \u201cada/vit\u201d]\ndatasets:\n- Ada\u2019s \u201cpets\u201d\noptions:\n"
    entries = read(text + "  templates: \u201ca child's {}: it\u2019s new\u201d # mine\n  protocol: zero-shot")
    assert [each.encoder.source for each in entries] == ["resnet18", "ada/vit"]
    assert entries[0].dataset.source == str(tmp_path / "Ada\u2019s \u201cpets\u201d")
    assert entries[0].options["templates"] == ["a child's {}: it\u2019s new"]


def test_short_forms(read):
    entries = read("encoders: resnet18; random:resnet18\ndatasets: digits\noptions:\n")
    assert [each.encoder.name for each in entries] == ["resnet18", "random resnet18"]
    assert read('{"encoders": ["resnet18", "random:resnet18"], "datasets": ["digits"]}') == entries


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("image_size", "image_sise", "line 9: Unknown option 'image_sise'. Did you mean 'image_size'"),
        ("options:", "option:", "Did you mean 'options'"),
        ("  l2: 0.001\n  layers: all\n  allow_partial: true\n  ", "", "Indent it under"),
        ("96", "9.6", "line 9: expected a whole number"),
        ("96", "0", "line 9: --image-size must be"),
        ("96", "", "has no value"),
        ("pooling: cls", "protocol: knn", "with café, --l2 does not apply"),
        ("0.001", "1,000", "could be 1.000 or 1000"),
        ("[0.1, 0.3]", "1,5", "could be decimal"),
        ("true", "maybe", "expected true or false"),
        ("cls", "clls", "line 5: Unknown pooling"),
        ("layers: all", "L2: 1", "line 12: 'l2' is given twice"),
        ("layers: all", "protocol: kn", "Did you mean 'knn'"),
        ("layers: all", "data_dir: nowhere", "nowhere does not exist"),
        ("layers: all", "data_dir: ${CMC_UNSET}", "CMC_UNSET is not set"),
        ("image_size: 96", "pooling: mean", "both set pooling"),
        ("- digits", "- stl-10", "Did you mean 'stl10'"),
        ("data/pets", "./dogs", "dogs does not exist"),
        ("data/pets", "data/dogs", "dogs does not exist"),
        ("data/pets", '"data\\test"', "control character"),
        ("café", "ResNet18", "two encoders are called"),
        ("- encoder: ada", "- model: ada", "names no encoder"),
        ("    name", "   name", "line 4 is not valid YAML"),
        ("96", "!!python/object/apply:int [96]", "expected one value"),
        ("layers: all", "columns: {group: }", "group names no column"),
        ("encoders:", "shots = 16\nencoders:", "line 1: expected `key: value`"),
        ("encoders:", "Image size 96\nencoders:", "line 1: expected `key: value`"),
        (CLEAN, "", "is empty"),
        (CLEAN, "encoders: a", "lists no datasets"),
        (CLEAN, "&a {<<: *a}", "expected lines of"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN.replace(old, new))


@pytest.mark.parametrize(
    ("written", "groups"),
    [
        ("{group: none}", "none"),
        ("group=none", "none"),
        ("{group: [Patient ID, slide]}", ["Patient ID", "slide"]),
        ("group=Patient ID, group=slide", ["Patient ID", "slide"]),
    ],
)
def test_groups_are_passed_on_as_typed(read, written, groups):
    assert read(CLEAN.replace("layers: all", f"columns: {written}"))[0].options["columns"] == {"group": groups}


@pytest.mark.parametrize(
    "written",
    ["test_sets: {Pets-A: data/pets}", "test-set: Pets-A=data/pets", "--test-set: [Pets-A = data/pets]"],
)
def test_a_further_test_set_as_the_flag_or_the_keyword_gives_it(read, tmp_path, written):
    assert read(CLEAN.replace("layers: all", written))[0].options["test_sets"] == {
        "Pets-A": str(tmp_path / "data/pets")
    }


def test_a_group_pattern_is_passed_on_as_typed(read):
    pattern = r" (Case_\d{2,3}); [A-Z]"
    options = read(CLEAN.replace("layers: all", f"group_pattern: '{pattern}'\n  overlap: keep"))[0].options
    assert (options["group_pattern"], options["overlap"]) == (pattern, "keep")


def number(text):
    return "none" if text is None else float(text.replace(",", "."))


def test_any_bytes_give_what_yaml_reads_or_an_error_that_names_the_file(read):
    rng, refused, compared = random.Random(0), 0, 0
    for _ in range(400):
        content = bytearray(CLEAN.encode())
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(content))
            content[at : at + rng.randint(0, 6)] = rng.choices(
                b" \n\t:-[]{}&*!~\"'\\,;%$0a\x00\xff", k=rng.randint(0, 3)
            )
        try:
            entries = read(bytes(content))
        except InputError as error:
            refused += 1
            assert "suite.yaml" in str(error)
            continue
        with contextlib.suppress(yaml.YAMLError):
            plain = yaml.load(bytes(content), yaml.BaseLoader)
            listed = [plain.get(key) for key in ("encoders", "datasets")]
            if all(isinstance(each, list) for each in listed):
                compared += 1
                assert len(entries) == math.prod(sum(item not in ("", "~") for item in each) for each in listed)
                assert entries[0].options.get("l2", "none") == pytest.approx(number(plain.get("options", {}).get("l2")))
    assert 100 < refused < 400 and compared > 5
