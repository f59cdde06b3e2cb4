"""Writes a Space's files to a folder, uploads them, or says what an upload would do."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id

from cmc_eval.errors import InputError
from cmc_eval.files.atomic import staged
from cmc_eval.files.listing import walk_files
from cmc_eval.version import __version__

_PAYMENT_REQUIRED = 402
_NEEDS_A_PLAN = "A Gradio Space needs a paid plan. A metric can be published for free with --static."
_NEEDS_ACCESS = "Check that your token may write there."


@dataclass(frozen=True)
class SpaceUpload:
    """What was uploaded to a Space, or would be."""

    repo_id: str
    sizes: dict[str, int]  # each file's bytes, by its path in the Space
    url: str | None  # None in a dry run

    def __str__(self) -> str:
        if self.url is not None:
            return f"Published {self.repo_id} ({len(self.sizes)} files): {self.url}"
        files = "".join(f"\n  {name} ({size:,} bytes)" for name, size in self.sizes.items())
        return f"Would upload to the Space {self.repo_id}:{files}"


def space_id(namespace: str, name: str) -> str:
    """Return the id of a Space on the Hub. One that the Hub would not accept is refused."""
    repo_id = f"{namespace}/{name}"
    try:
        validate_repo_id(repo_id)
    except HFValidationError:
        raise InputError(
            f"{repo_id!r} is not a valid Space id. The namespace is your user or organisation name on the Hub."
        ) from None
    return repo_id


def write_spaces(folders: Mapping[Path, Mapping[str, bytes]]) -> None:
    """Write each folder's files, given by name. Nothing is written if any folder holds other files or other content."""
    for folder, files in folders.items():
        if folder.exists() and not _holds_only(folder, files):
            raise InputError(f"{folder} holds other files than this export. Remove it, or export to another folder.")
    for folder, files in folders.items():
        for name, content in files.items():
            with staged(folder / name) as draft:
                draft.write_bytes(content)


def read_folder(folder: Path, prefix: str = "") -> dict[str, bytes]:
    """Return the content of each file at any depth, by its path in `folder` after `prefix`."""
    files = {}
    for path in map(Path, walk_files(folder)):
        files[prefix + path.relative_to(folder).as_posix()] = path.read_bytes()
    return files


def upload_space(
    files: Mapping[str, bytes], repo_id: str, *, private: bool = False, dry_run: bool = False, sdk: str = "gradio"
) -> SpaceUpload:
    """Create the Space if need be and add these files in one commit. Its other files stay.

    The token is huggingface_hub's own (`hf auth login` or `HF_TOKEN`). A dry run needs none and sends nothing.
    """
    sizes = {name: len(content) for name, content in files.items()}
    if dry_run:
        return SpaceUpload(repo_id, sizes, None)
    if get_token() is None:
        raise InputError("Publishing needs a token with write access. Run `hf auth login`, or set HF_TOKEN.")
    api = HfApi()
    try:
        url = api.create_repo(repo_id, repo_type="space", space_sdk=sdk, private=private or None, exist_ok=True)
        if private and not api.space_info(repo_id).private:
            raise InputError(f"The Space {repo_id} exists and is public. Make it private in its settings first.")
        api.create_commit(
            repo_id,
            [CommitOperationAdd(name, content) for name, content in files.items()],
            repo_type="space",
            commit_message=f"Publish from cmc-eval {__version__}",
        )
    except HfHubHTTPError as error:
        cause = error.server_message or f"status {error.response.status_code}"
        fix = _NEEDS_A_PLAN if error.response.status_code == _PAYMENT_REQUIRED else _NEEDS_ACCESS
        raise InputError(f"The Hub refused {repo_id}: {cause}. {fix}") from error
    except Exception as error:
        if not _is_connection_error(error):
            raise
        raise InputError(f"Cannot reach {api.endpoint} to publish {repo_id}: {error}. Try again.") from error
    return SpaceUpload(repo_id, sizes, str(url))


def _holds_only(folder: Path, files: Mapping[str, bytes]) -> bool:
    """Return whether it is a folder in which each file is one of `files`, with the same content."""
    return folder.is_dir() and all(files.get(name) == content for name, content in read_folder(folder).items())


def _is_connection_error(error: Exception) -> bool:
    # By name, as huggingface_hub has changed its HTTP library twice, and lets that library's errors through.
    class_names = {error_class.__name__ for error_class in type(error).__mro__}
    return "TransportError" in class_names or "ConnectionError" in class_names
