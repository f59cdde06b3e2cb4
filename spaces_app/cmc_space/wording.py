"""The library's messages in the page's own terms: its fields, and files as the visitor knows them."""

import re
from collections.abc import Iterable, Mapping

_FLAG = re.compile(r"(?<![^\s(])--([a-z][a-z0-9]*(?:-[a-z0-9]+)*)\b|`([a-z_]+)`")
_FLAG_WITH_VALUE = re.compile(r"\b([Gg])ive (--[a-z0-9-]+) (?!(?:and|or|to|for|with|if|as|in)\b)([^\s;]*[^\s.,;])")
_AT_HOME = "To go on with these files as they are, run cmc-eval on your own machine."
# Where the library offers what the page lacks, and the page has advice of its own.
_REWORDED = {
    r", or in Python .*": ".",
    r"Fix the [^;]*, which needs no validation, or add data\.": "Add images to the zip: ten of each class will do.",
    r"(a table of labels) or captions\. To use it without labels.*": r"\1, and zip them again.",
    r"no images, videos or Parquet files": "no images",
    r"Add one named test or validation": "Add a folder named test beside train, or zip the class folders alone",
    r"give `image_embeddings` and `text_embeddings`": "add it under `text_embeddings`",
}


def in_page_terms(
    message: str, fields: Mapping[str, str], folders: Iterable[str] = (), *, is_refusal: bool = False
) -> str:
    """`fields` gives the label of each argument. Advice that needs a flag with no field is not passed on."""
    for folder in folders:
        message = re.sub(f"{re.escape(folder)}[/\\\\]", "", message)
    for pattern, replacement in _REWORDED.items():
        message = re.sub(pattern, replacement, message)

    def named(match: re.Match[str]) -> str:
        name = (match[1] or match[2]).replace("-", "_")
        return f"“{fields[name]}”" if name in fields else name.replace("_", " ")

    def is_out_of_reach(sentence: str) -> bool:
        flags = [match[1].replace("-", "_") for match in _FLAG.finditer(sentence) if match[1]]
        return "`cmc-eval" in sentence or (bool(flags) and not fields.keys() & set(flags))

    cause, *advice = re.split(r"(?<=\.) (?=[A-Z])", message)
    kept = []
    for sentence in advice:
        first_clause = sentence.partition("; ")[0]
        if not is_out_of_reach(sentence):
            kept.append(sentence)
        elif not is_out_of_reach(first_clause):
            kept.append(f"{first_clause}.")
    if is_refusal and advice and not kept:
        kept = [_AT_HOME]
    return _FLAG.sub(named, _FLAG_WITH_VALUE.sub(_as_setting, " ".join([cause, *kept])))


def _as_setting(match: re.Match[str]) -> str:
    return f"{'Set' if match[1] == 'G' else 'set'} {match[2]} to {match[3]}"
