"""The web page: count, check, click to correct, and count the rest."""

from typing import Any

import gradio as gr

from subitize import load
from subitize.counting.pipeline import ObjectCountingPipeline

from .page import WEB, build
from .service import OnGpu, Service
from .uploads import LARGEST_UPLOAD


def serve(
    counter: ObjectCountingPipeline, on_gpu: OnGpu | None = None, **options: Any
) -> gr.Blocks:
    """Start the page with this counter chosen, and `options` for Gradio's `launch`."""
    page = build(Service(counter, on_gpu))
    page.launch(
        max_file_size=LARGEST_UPLOAD,
        theme=gr.themes.Soft(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        # As `css`, Gradio would rewrite it and lose its nested rules.
        head=f"<style>{(WEB / 'page.css').read_text('utf-8')}</style>",
        **options,
    )
    return page


def launch(
    model: str = "quanet",
    host: str | None = None,
    port: int | None = None,
    browser: bool = True,
    on_gpu: OnGpu | None = None,
) -> None:
    """Serve the page until interrupted: on loopback, unless `host` or a Space says otherwise."""
    serve(load(model), on_gpu, server_name=host, server_port=port, inbrowser=browser)
