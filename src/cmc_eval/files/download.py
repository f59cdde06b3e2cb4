"""Downloads that resume, are verified, and never pass for finished when they are not."""

import hashlib
import logging
import re
from dataclasses import dataclass
from pathlib import Path

import requests
from filelock import FileLock
from huggingface_hub import constants as hub_constants
from tqdm.auto import tqdm

from cmc_eval.errors import InputError

logger = logging.getLogger(__name__)

_ATTEMPTS = 4  # in a row that bring nothing new
_TIMEOUT_SECONDS = 60
_BY_HAND = "Get the file another way and pass its folder as data_dir (--data-dir)."
_INTERRUPTIONS = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError)


@dataclass(frozen=True)
class Remote:
    url: str
    sha256: str | None = None
    size: int | None = None

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def download(remote: Remote, folder: Path) -> Path:
    """The file in `folder`, fetched unless it is there. It takes its name only once it is whole and verified."""
    target = folder / remote.name
    if target.is_file():
        return target
    if hub_constants.HF_HUB_OFFLINE:
        raise InputError(f"{remote.name} is not downloaded, and HF_HUB_OFFLINE is set. {_BY_HAND}")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f".{remote.name}.lock"):
        if not target.is_file():
            draft = folder / f".{remote.name}.partial"
            draft.touch()
            logger.info("Downloading %s to %s", remote.url, folder)
            _fetch_with_retries(remote, draft)
            _verify(remote, draft)
            draft.replace(target)
            _version_file(draft).unlink(missing_ok=True)
    return target


def _version_file(draft: Path) -> Path:
    return draft.with_suffix(".version")


def _fetch_with_retries(remote: Remote, draft: Path) -> None:
    failures, furthest = 0, draft.stat().st_size
    while True:
        try:
            return _fetch_rest(remote, draft)
        except requests.exceptions.SSLError as error:
            raise InputError(f"The certificate of {remote.url} could not be verified. {_BY_HAND}") from error
        except _INTERRUPTIONS as error:
            failures = 0 if draft.stat().st_size > furthest else failures + 1
            furthest = max(furthest, draft.stat().st_size)
            if failures == _ATTEMPTS:
                raise InputError(
                    f"The connection to {remote.url} failed after {furthest:,} bytes. Run again to resume. {_BY_HAND}"
                ) from error
        except requests.RequestException as error:
            raise InputError(f"Cannot download {remote.url}: {error}. {_BY_HAND}") from error


def _fetch_rest(remote: Remote, draft: Path) -> None:
    have, version = draft.stat().st_size, _version_file(draft)
    headers = {"Accept-Encoding": "identity"}
    if have:
        headers["Range"] = f"bytes={have}-"
        if version.exists():  # a file that changed meanwhile is sent whole, not spliced
            headers["If-Range"] = version.read_text()
    with requests.get(remote.url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        content_range = response.headers.get("Content-Range", "")
        resumed = response.status_code == 206
        if have and response.status_code == 416 and content_range == f"bytes */{have}":
            return
        if have and (response.status_code == 416 or (resumed and not content_range.startswith(f"bytes {have}-"))):
            draft.write_bytes(b"")
            raise requests.ConnectionError("the host cannot resume from here")
        response.raise_for_status()
        if "text/html" in response.headers.get("Content-Type", ""):
            raise _web_page(remote)
        tag = response.headers.get("ETag", "W/")
        if stamp := (response.headers.get("Last-Modified") if tag.startswith("W/") else tag):
            version.write_text(stamp)
        start = have if resumed else 0
        length = response.headers.get("Content-Length", "")
        total = start + int(length) if length.isdigit() else remote.size
        progress = tqdm(desc=remote.name, initial=start, total=total, unit="B", unit_scale=True)
        with progress, draft.open("ab" if resumed else "wb") as stream:
            for chunk in response.iter_content(1 << 16):
                progress.update(stream.write(chunk))
        whole = content_range.rpartition("/")[2]
        if draft.stat().st_size < (int(whole) if whole.isdigit() else total or 0):
            raise requests.ConnectionError("the transfer ended early")


def _web_page(remote: Remote) -> InputError:
    return InputError(
        f"{remote.url} answered with an HTML page, not the file: it has moved, or needs a login. {_BY_HAND}"
    )


def _verify(remote: Remote, draft: Path) -> None:
    with draft.open("rb") as stream:
        is_page = re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head)", stream.read(512), re.IGNORECASE)
        stream.seek(0)
        digest = hashlib.file_digest(stream, "sha256").hexdigest() if remote.sha256 else None
    size = draft.stat().st_size
    if not is_page and digest == remote.sha256 and remote.size in (None, size):
        return
    draft.unlink()
    if is_page:
        raise _web_page(remote)
    fault = (
        f"{size:,} bytes, not {remote.size:,}" if remote.size not in (None, size) else f"the wrong SHA-256, {digest}"
    )
    raise InputError(f"The download of {remote.url} has {fault}, so it was removed. Try again. {_BY_HAND}")
