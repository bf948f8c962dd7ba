"""The web page: a photo and a prompt in, the count and its picture out."""

from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image
from pillow_heif import register_heif_opener

from . import load

EXAMPLE = Path(__file__).parent / "examples" / "coins.png"
LARGEST_UPLOAD = "100mb"
QUEUE_LENGTH = 32
FILE_LIFETIME = 1800  # seconds for which uploads and results stay on disk


def build(counter: Any) -> gr.Blocks:
    register_heif_opener()  # Gradio opens an upload before the counter does

    def run(photo: str | None, prompt: str | None) -> Any:
        if photo is None:
            raise gr.Error("Add a photo first.", print_exception=False)
        try:
            return counter(photo, prompt=prompt or "")
        except (OSError, ValueError) as error:
            raise gr.Error(str(error), print_exception=False) from error

    def show(photo: str | None, prompt: str) -> tuple[str, Image.Image]:
        result = run(photo, prompt)
        return f"{result.count:,.0f}", result.overlay()

    def count(image: str | None, prompt: str) -> dict[str, Any]:
        """Count what the prompt names in the image. Points are x, y in the upright image."""
        result = run(image, prompt)
        return {"count": result.count, "prompt": result.prompt, "points": result.points.tolist()}

    with gr.Blocks(
        title="subitize", analytics_enabled=False, delete_cache=(FILE_LIFETIME, FILE_LIFETIME)
    ) as page:
        gr.Markdown("# subitize\nAdd a photo, name what to count, and see where each one is.")
        with gr.Row():
            with gr.Column():
                # image_mode=None hands over the file itself, as the library would get it.
                photo = gr.Image(
                    label="Photo", type="filepath", image_mode=None, height=420, elem_id="photo"
                )
                prompt = gr.Textbox(label="What to count", placeholder="apples", max_lines=1)
                button = gr.Button("Count", variant="primary")
            with gr.Column():
                overlay = gr.Image(
                    label="Where", format="jpeg", height=420, interactive=False, elem_id="overlay"
                )
                number = gr.Textbox(label="Count", interactive=False, elem_id="count")
        gr.Examples(
            [[str(EXAMPLE), "coins"]],
            [photo, prompt],
            label="Example (photo: Brooklyn Museum, no known copyright restrictions)",
            api_visibility="private",
        )
        # One queue for both: the model runs one photo at a time.
        gr.on(
            [button.click, prompt.submit],
            show,
            [photo, prompt],
            [number, overlay],
            api_visibility="private",
            concurrency_id="model",
        )
        photo.change(
            lambda: (None, None), None, [number, overlay], api_visibility="private", queue=False
        )
        gr.on(
            [gr.Button(visible=False).click],
            count,
            [photo, prompt],
            gr.JSON(visible=False),
            api_name="count",
            concurrency_id="model",
        )
    return page.queue(max_size=QUEUE_LENGTH)


def serve(counter: Any, **options: Any) -> gr.Blocks:
    """Start the page, with `options` for Gradio's `launch`."""
    page = build(counter)
    page.launch(
        max_file_size=LARGEST_UPLOAD,
        theme=gr.themes.Soft(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        css="#count input, #count textarea { font-size: 2.6rem; font-weight: 700; }",
        **options,
    )
    return page


def launch(
    model: str = "quanet", host: str | None = None, port: int | None = None, browser: bool = True
) -> None:
    """Serve the page until interrupted: on loopback, unless `host` or a Space says otherwise."""
    serve(load(model), server_name=host, server_port=port, inbrowser=browser)
