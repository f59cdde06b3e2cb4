"""Puts the tabs on one page, behind a queue."""

import functools
from pathlib import Path

import gradio as gr

from cmc_eval.uploads import import_libraries
from cmc_space import compare_tab, examples, leaderboard_tab, limits, match_tab, probe_tab, score_tab, views_tab
from cmc_space.answer import render
from cmc_space.stopping import stop_all

_TABS = {
    "Score": score_tab,
    "Match": match_tab,
    "Probe": probe_tab,
    "Views": views_tab,
    "Compare": compare_tab,
    "Leaderboard": leaderboard_tab,
}
# System fonts, so that the page fetches nothing from elsewhere.
_THEME = gr.themes.Default(
    primary_hue="indigo",
    neutral_hue="slate",
    radius_size="lg",
    font=["ui-sans-serif", "system-ui", "sans-serif"],
    font_mono=["ui-monospace", "Menlo", "Consolas", "monospace"],
).set(button_primary_background_fill="*primary_600", button_primary_background_fill_hover="*primary_700")


def build_page() -> gr.Blocks:
    import_libraries()
    cleaning = (limits.SWEEP_SECONDS, limits.KEEP_SECONDS)
    with gr.Blocks(title="cmc-eval", analytics_enabled=False, delete_cache=cleaning) as page:
        gr.HTML(render("header"), apply_default_css=False)
        with gr.Tabs(elem_id="tabs"):
            for title, tab in _TABS.items():
                with gr.Tab(title):
                    tab.build()
        gr.HTML(render("footer", limits.STATED, examples.CREDIT), apply_default_css=False)
        page.unload(stop_all)
    page.queue(max_size=limits.WAITING_JOBS, api_open=False)
    # Gradio takes these at launch. Bound here, they hold whoever launches the page.
    page.launch = functools.partial(
        page.launch,
        theme=_THEME,
        css_paths=Path(__file__).with_name("style.css"),
        max_file_size=limits.UPLOAD_BYTES,
        footer_links=["api", "settings"],
        share=False,
        ssr_mode=False,
        run_history=False,
        enable_monitoring=False,
    )
    return page
