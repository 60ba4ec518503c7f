"""Images and clicks, in a real Chromium."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.kit.scripted import TASK
from verl_agentic import Call, Episode, Group, Result, Turn, as_image
from verl_agentic.runs.folder import RunFolder
from verl_agentic.viewer.trees import details

BEFORE, AFTER = (as_image(Image.new("RGB", (200, 100), colour)) for colour in ("white", "teal"))


def clicking(images):
    calls = [Call("click", {"x": 50, "y": "75"}), Call("click", {"x": "left"})]
    context = [{"role": "user", "content": "\ufffcClick it.", "images": images}]
    reply = [{"role": "user", "content": "", "images": [AFTER]}]
    turn = Turn(context=context, calls=calls, results=[Result("", images=(AFTER,))] * 2, reply=reply)
    return Group(TASK, [Episode("0", [turn])])


@pytest.mark.slow
def test_a_click_is_drawn_on_the_image_that_the_model_saw(page, serve, tmp_path):
    folder = RunFolder(tmp_path / "run")
    folder.add_episodes([clicking([BEFORE])], 1, validating=False)
    folder.add_metrics(1, {"reward/mean": 0.0})
    page.goto(serve(folder))
    expect(page.locator(".context pre")).to_have_text("Click it.")
    expect(page.locator(".click")).to_have_count(1)
    assert [image.get_attribute("src") for image in page.locator(".picture img:visible").all()] == [
        BEFORE,
        BEFORE,
        AFTER,
    ]
    image, click = page.locator(".picture:has(.click) img").bounding_box(), page.locator(".click").bounding_box()
    centre = [click[axis] + click[side] / 2 - image[axis] for axis, side in (("x", "width"), ("y", "height"))]
    assert centre == pytest.approx([50, 75], abs=1)


def test_each_image_is_sent_once_and_an_address_is_never_loaded():
    assert details(clicking([BEFORE, "http://127.0.0.1:9/a.png", "data:image/svg+xml;base64,"]), None)["images"] == [
        BEFORE,
        AFTER,
    ]
