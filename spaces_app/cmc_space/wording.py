"""The library's messages in the page's own terms: its fields, and files as the visitor knows them."""

import re
from collections.abc import Iterable, Mapping

_FLAG = re.compile(r"(?<![^\s(])--([a-z][a-z0-9]*(?:-[a-z0-9]+)*)\b|`([a-z_]+)`")
_ELSEWHERE = "This page has no setting for that; cmc-eval on your own machine has."


def in_page_terms(message: str, fields: Mapping[str, str], folders: Iterable[str] = ()) -> str:
    """`fields` gives the label of each argument. Advice that needs a flag with no field is not passed on."""
    for folder in folders:
        message = re.sub(f"{re.escape(folder)}[/\\\\]", "", message)

    def named(match: re.Match[str]) -> str:
        name = (match[1] or match[2]).replace("-", "_")
        return f"“{fields[name]}”" if name in fields else name.replace("_", " ")

    def is_out_of_reach(sentence: str) -> bool:
        flags = [match[1].replace("-", "_") for match in _FLAG.finditer(sentence) if match[1]]
        return "`cmc-eval" in sentence or (bool(flags) and not fields.keys() & set(flags))

    cause, *advice = re.split(r"(?<=\.) (?=[A-Z])", re.sub(r", or in Python .*", ".", message))
    kept = [sentence for sentence in advice if not is_out_of_reach(sentence)]
    if len(kept) < len(advice):
        kept.append(_ELSEWHERE)
    return _FLAG.sub(named, " ".join([cause, *kept]))
