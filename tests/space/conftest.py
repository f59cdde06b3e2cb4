"""One server for all these tests: the exported Space, in a process of its own, with tiny models on its list."""

from types import SimpleNamespace

import pytest

from cmc_eval.cli.publishing.app_export import export_app
from tests.image_text_models import save_model
from tests.space.browser import WIDTHS, chromium, visit
from tests.space.server import serving
from tests.space.uploads import write_owners_runs
from tests.tiny import save_tiny_resnet, save_tiny_vit


@pytest.fixture(scope="package")
def space(tmp_path_factory):
    root = tmp_path_factory.mktemp("space").resolve()
    found = SimpleNamespace(
        encoder=str(save_tiny_vit(root / "vit")),
        other_encoder=str(save_tiny_resnet(root / "resnet")),
        absent_encoder="nobody/not-served",
        clip=str(save_model(root / "clip", "clip")),
        scratch=root / "scratch",
        uploads=root / "uploads",
    )
    variables = {
        "CMC_SPACE_ENCODERS": f"{found.encoder}, {found.other_encoder}, {found.absent_encoder}",
        "CMC_SPACE_IMAGE_TEXT_ENCODERS": f"{found.clip}, {found.absent_encoder}",
        "CMC_SPACE_LEADERBOARD": f"{write_owners_runs(root / 'board')}, {root / 'mistyped'}",
    }
    with serving(export_app(root / "app"), root, variables) as found.url:
        yield found
    assert not (root / "shared-cache").exists(), "a visitor's data reached the cache that all share"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module", params=WIDTHS)
def page(browser, space, request):
    """The Space on a desktop's screen, and on a phone's."""
    page = visit(browser, space.url, WIDTHS[request.param])
    yield page
    page.close()


@pytest.fixture(autouse=True)
def beside_the_uploads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
