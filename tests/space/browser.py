"""Chromium on the Space, and a tab's form as a visitor works it."""

import shlex
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from cmc_eval.cli.main import main

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
MARKUP = "<u id=x>${7*7}{{value}}"
TABS = {
    "score_clip_diagonal_accuracy": ["Score", "Image and text"],
    "score_topk_accuracy": ["Score", "Top-k"],
    "score_mean_iou": ["Score", "Mean IoU"],
    "match": ["Match"],
    "probe": ["Probe"],
    "views": ["Views"],
    "compare": ["Compare"],
}
SETTLING_MS = 2000
WIDTHS = {"desktop": 1280, "phone": 390}
PATIENCE = 90_000
expect.set_options(timeout=PATIENCE)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[*QUIET])


def visit(browser, url, width=WIDTHS["desktop"], height=800):
    page = browser.new_page(viewport={"width": width, "height": height})
    page.set_default_timeout(PATIENCE)
    page.route(lambda other: not other.startswith(url), lambda route: route.abort())
    page.goto(url)
    return page


def open_tab(page, name):
    """On a narrow screen, the last tabs are in a menu."""
    page.get_by_role("tab").first.wait_for()
    tab = page.get_by_role("tab", name=name, exact=True)
    menu = page.locator("#tabs > .tab-wrapper .overflow-menu")
    listed = menu.locator(f".overflow-dropdown button:text-is('{name}')")
    tab.or_(listed).first.wait_for(state="attached")
    if tab.is_visible():
        tab.click()
    else:
        menu.locator("> button").click()
        listed.click()


def choose(root, label, option):
    root.get_by_role("combobox", name=label).click()
    root.page.get_by_role("option", name=option).click()


def settle(root, quiet_ms=250):
    """Wait until nothing in this part of the page has changed for so long."""
    root.evaluate(
        """(root, quiet) => new Promise(done => {
            const finish = () => { watcher.disconnect(); done(); };
            let timer = setTimeout(finish, quiet);
            const watcher = new MutationObserver(() => { clearTimeout(timer); timer = setTimeout(finish, quiet); });
            watcher.observe(root, {subtree: true, childList: true, attributes: true, characterData: true});
        })""",
        quiet_ms,
    )


def until(condition):
    deadline = time.monotonic() + PATIENCE / 1000
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def percents(*fractions):
    return [f"{100 * fraction:.2f}%" for fraction in fractions]


def run_in_a_shell(line):
    """As a shell would, but cmc-eval in this process, which has its libraries loaded."""
    for command in line.split(" && "):
        program, *arguments = shlex.split(command)
        assert program in ("python", "cmc-eval")
        assert (main(arguments) if program == "cmc-eval" else subprocess.call([sys.executable, *arguments])) == 0


class Form:
    def __init__(self, page, name):
        for tab in TABS[name]:
            open_tab(page, tab)
        self.page, self.root = page, page.locator(f"#{name}")
        self.find = self.root.locator
        self.find("button.primary").wait_for()

    def upload(self, box, *paths):
        box = self.find(".cmc-file").nth(box)
        box.wait_for()
        if box.locator("tr").count():
            box.get_by_role("button", name="Clear").click()
            expect(box.locator("tr")).to_have_count(0)
        box.locator("input[type=file]").set_input_files(paths)
        expect(box.locator("tr")).to_have_count(len(paths))

    def field(self, label):
        return self.find(f"label:has(> span:text-is('{label}')) :is(input, textarea)").locator("visible=true")

    def fill(self, **texts):
        """By label, with spaces for underscores. A closed section is opened."""
        for section in self.find("button.label-wrap:not(.open)").all():
            section.click()
        fields = [(self.field(label.replace("_", " ")), text) for label, text in texts.items()]
        for _ in range(2):  # what is typed in the instant that a section opens can be lost
            for field, text in fields:
                if field.input_value() != text:
                    field.fill(text)
            self.page.wait_for_timeout(150)

    def press(self, button="button.primary"):
        earlier = self.find("[data-press]").evaluate_all("found => found.map(each => each.dataset.press)")
        self.find(button).click()
        self.find("[data-press]" + "".join(f":not([data-press='{each}'])" for each in earlier)).wait_for()
        settle(self.root)
        assert not self.page.locator("#x").count()
        assert self.page.evaluate("document.documentElement.scrollWidth") <= self.page.viewport_size["width"]

    def probe(self, archive, encoder=None):
        self.upload(0, archive)
        if encoder:
            choose(self.root, "Encoder", encoder)
        self.find("label:has-text('64')").click()
        self.press()
        return self

    def texts(self, selector):
        return self.find(selector).all_text_contents()

    def download(self, folder, label="Download"):
        with self.page.expect_download() as started:
            self.find(f":is(a, button):has-text('{label}')").first.click()
        started.value.save_as(folder / started.value.suggested_filename)
        return folder / started.value.suggested_filename

    def run_its_command(self, *more):
        run_in_a_shell(f"{self.texts('.command code')[0]} {shlex.join(more)}")

    def run_its_code(self):
        """What follows the command, but for installing the package."""
        for block in self.find(".command pre").all():
            if block.get_attribute("class") == "python":
                exec(block.text_content(), {})
            elif not block.text_content().startswith("pip install"):
                run_in_a_shell(block.text_content())
