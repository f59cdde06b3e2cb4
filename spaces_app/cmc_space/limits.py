"""What one request may cost. Each limit is checked before the work that it guards."""

from collections.abc import Sequence
from pathlib import Path

from cmc_eval import InputError
from cmc_eval.uploads import Limits, image_sizes

UPLOAD_BYTES = 150 << 20  # Gradio counts so in its own refusal
UNPACKED_BYTES = 300_000_000
FILES = 2_000
IMAGE_PIXELS = 25_000_000
TOTAL_PIXELS = 1_000_000_000
MATRIX_VALUES = 25_000_000
MASK_CLASSES = 1_000
PROBE_CLASSES = 100
PROBE_MAPS = 500
PROBE_FOLDS = 5
PROBE_BANDS = 32
TRIAL_IMAGES = 12
TRIAL_BAG_IMAGES = 200
ELONGATION = 4  # a feature map grows with the long side
TYPED_CHARACTERS = 1_000_000
MATCH_PAIRS = 12
CAPTION_CHARACTERS = 500
RUNS = 8
RUN_TEST_ITEMS = 100_000
WAITING_JOBS = 32
KEEP_SECONDS = 3_000
SWEEP_SECONDS = 600

FILE_LIMITS = Limits(
    max_bytes=UNPACKED_BYTES,
    max_files=FILES,
    max_pixels=TOTAL_PIXELS,
    max_image_pixels=IMAGE_PIXELS,
    max_values=MATRIX_VALUES,
)
STATED = {
    "Upload": f"{UPLOAD_BYTES >> 20} MB a file",
    "Unpacked or in memory": f"{UNPACKED_BYTES // 10**6} MB and {FILES:,} files",
    "Images and masks": f"{IMAGE_PIXELS // 10**6} megapixels each, {TOTAL_PIXELS // 10**6:,} in all",
    "Score": f"{MATRIX_VALUES // 10**6} million scores or similarities; {MASK_CLASSES:,} mask classes; "
    f"{TYPED_CHARACTERS:,} typed characters",
    "Match": f"{MATCH_PAIRS} images; {CAPTION_CHARACTERS} characters a caption",
    "Probe": f"{PROBE_CLASSES} classes; {PROBE_FOLDS} folds; {PROBE_MAPS} images with masks or depth, of sides "
    f"within {ELONGATION} to 1",
    "Compare": f"{RUNS} runs of {RUN_TEST_ITEMS:,} test items",
    "Your files": f"deleted within {(KEEP_SECONDS + SWEEP_SECONDS) // 60} minutes; pickles are never opened",
}


def require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"This Space takes up to {limit:,} {what}, and got {count:,}. For more, run cmc-eval locally.")


def require_not_elongated(size: tuple[int, int], name: str) -> None:
    if max(size) > ELONGATION * min(size):
        raise InputError(f"{name} is more than {ELONGATION} times as long as it is wide. Crop it.")


def require_small_images(paths: Sequence[str | Path]) -> None:
    image_sizes(map(Path, paths), FILE_LIMITS)
