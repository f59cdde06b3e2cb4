"""Which clips were cut from the same source video."""

import re
from pathlib import PurePosixPath

_UCF_NAME = re.compile(r"v_(\w+_g\d+)_c\d+")
_HMDB_ENDING = r"_[fhul]_[cn]m_np\d+_[a-z]{2}_(?:goo|med|bad)_\d+"


def source_video(path: str, class_name: str) -> str | None:
    """The group of a clip named in the manner of UCF-101 or HMDB-51, else None."""
    stem = PurePosixPath(path.partition("::")[0]).stem
    if found := _UCF_NAME.fullmatch(stem):
        return found[1].lower()  # one class is spelt in two ways
    if found := re.fullmatch(rf"(.*)_{re.escape(class_name.replace(' ', '_'))}{_HMDB_ENDING}", stem):
        # Per class, as the official splits group them: they put one film on both sides for different actions.
        return f"{class_name}/{found[1]}"
    return None
