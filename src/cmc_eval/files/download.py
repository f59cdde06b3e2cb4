"""Downloads that resume, are verified, and never pass for finished when they are not."""

import hashlib
import logging
import re
import ssl
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from huggingface_hub import constants as hub_constants
from huggingface_hub.file_download import http_get

from cmc_eval.errors import InputError, first_line

logger = logging.getLogger(__name__)

_BY_HAND = "Get the file another way and pass its folder as data_dir (--data-dir)."
_MOST_UNVERIFIED_BYTES = 16 << 20
_NOTHING_LEFT = 416  # HTTP's answer to a range that starts at the file's end


@dataclass(frozen=True)
class Remote:
    """A file to download, with what is known of its content."""

    url: str
    sha256: str | None = None
    size: int | None = None
    # Its host omits an intermediate certificate, so no client can verify it. The digest vouches for the file instead.
    has_broken_chain: bool = False

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def download(remote: Remote, folder: Path) -> Path:
    """Return the file in `folder`, fetched unless it is there. It takes its name only once it is whole and verified."""
    target = folder / remote.name
    if target.is_file():
        return target
    if hub_constants.HF_HUB_OFFLINE:
        raise InputError(f"{remote.name} is not downloaded, and HF_HUB_OFFLINE is set. {_BY_HAND}")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f".{remote.name}.lock"):
        if not target.is_file():
            draft = folder / f".{remote.name}.partial"  # not `staged`: a later run resumes it, by this name
            logger.info("Downloading %s to %s", remote.url, folder)
            _fetch_rest(remote, draft)
            _verify(remote, draft)
            draft.replace(target)
    return target


def _fetch_rest(remote: Remote, draft: Path) -> None:
    """Add to the draft whatever it still lacks."""
    try:
        if remote.has_broken_chain and remote.sha256:
            _fetch_unverified(remote.url, draft)
            return
        with draft.open("ab") as stream:
            headers = {"Accept-Encoding": "identity"}
            http_get(remote.url, stream, resume_size=stream.tell(), headers=headers, displayed_filename=remote.name)
    except Exception as error:  # the HTTP client differs between releases of huggingface_hub, and its errors with it
        response = getattr(error, "response", None)
        if getattr(response, "status_code", None) == _NOTHING_LEFT:
            return
        cause = first_line(error)
        raise InputError(f"Cannot download {remote.url}: {cause}. Run again to resume. {_BY_HAND}") from error


def _fetch_unverified(url: str, draft: Path) -> None:
    """Fetch a small file without checking its host's certificate, and so with no token sent."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    with urllib.request.urlopen(url, timeout=60, context=context) as response:
        draft.write_bytes(response.read(_MOST_UNVERIFIED_BYTES))


def _verify(remote: Remote, draft: Path) -> None:
    """Remove and refuse a draft that is not the file which was asked for."""
    with draft.open("rb") as stream:
        is_web_page = re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head)", stream.read(512), re.IGNORECASE)
        stream.seek(0)
        digest = hashlib.file_digest(stream, "sha256").hexdigest() if remote.sha256 else None
    size = draft.stat().st_size
    has_right_size = remote.size is None or size == remote.size
    if not is_web_page and has_right_size and digest == remote.sha256:
        return
    draft.unlink()
    if is_web_page:
        raise InputError(f"{remote.url} gave an HTML page, not the file: it has moved, or needs a login. {_BY_HAND}")
    fault = f"the wrong SHA-256, {digest}" if has_right_size else f"{size:,} bytes, not {remote.size:,}"
    raise InputError(f"The download of {remote.url} has {fault}, so it was removed. Try again. {_BY_HAND}")
