import io

import numpy as np
import pytest
from PIL import Image

from verl_agentic import ImageError, as_image, last_images, open_image

RED = Image.new("RGB", (8, 4), "red")


def saved(image=RED, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def noise(kind):
    return saved(Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)), kind)


def test_every_form_gives_the_same_pixels(tmp_path):
    (file := tmp_path / "no suffix").write_bytes(saved())
    for source in (RED, np.asarray(RED), file, as_image(RED), saved(kind="BMP"), saved(kind="TIFF"), saved(kind="GIF")):
        assert open_image(as_image(source)).tobytes() == RED.tobytes()


def test_a_model_sees_what_a_viewer_would_show():
    (turned := Image.Exif())[274] = 6
    assert open_image(as_image(saved(kind="JPEG", exif=turned))).size == (4, 8)
    assert open_image(as_image(Image.new("RGBA", (2, 2), (0, 0, 0, 0)))).getpixel((0, 0)) == (255, 255, 255)
    assert open_image(as_image(saved(Image.new("I;16", (2, 2), 0x8000)))).getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (lambda: noise("PNG")[:-900], "damaged"),
        (lambda: noise("JPEG")[:-900], "damaged"),
        (lambda: b"<svg xmlns='http://www.w3.org/2000/svg'/>", "not an image"),
        (lambda: "data:image/png;base64,A", "base64 is damaged"),
        (lambda: __file__, "must be a `data:` URL"),
        (lambda: saved(Image.new("1", (6000, 6000))), "6000 x 6000"),
        (lambda: bytes(21 * 2**20), "limit is 20"),
        (lambda: Image.new("RGB", (0, 5)), "0 x 5"),
        (lambda: Image.new("RGB", (402, 2)), "times as long"),
        (lambda: np.zeros((4, 4, 3)), "not an image"),
    ],
)
def test_a_bad_image_is_refused_with_the_cause(source, cause):
    with pytest.raises(ImageError, match=cause):
        as_image(source())


def test_earlier_images_leave_a_text_in_their_places():
    messages = [
        {"role": "user", "content": "\ufffc or", "images": ["a", "b"]},
        {"role": "user", "content": "", "images": ["c"]},
    ]
    assert last_images(messages, 3) == messages
    assert last_images(messages, 2, "-")[0] == {"role": "user", "content": "- or\ufffc", "images": ["b"]}
    assert last_images(messages, 1, "-") == [{"role": "user", "content": "- or-", "images": []}, messages[1]]
