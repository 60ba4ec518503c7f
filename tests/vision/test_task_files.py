import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.end_to_end.runs import TOY
from tests.vision.test_images import saved
from verl_agentic import InputError, as_image
from verl_agentic.data import Columns, read_tasks, write_tasks
from verl_agentic.data.conversations import conversation_in, conversation_rows
from verl_agentic.recipe.load import load_recipe

PNG = saved()
URL = as_image(PNG)
BASE64 = URL.partition(",")[2]
PROMPT = [{"role": "user", "content": "\ufffcWhat?", "images": [URL]}]


@pytest.fixture
def read(tmp_path):
    (tmp_path / "pictures").mkdir()
    (tmp_path / "pictures" / "a b.png").write_bytes(PNG)

    def read(row, **columns):
        (file := tmp_path / "tasks.jsonl").write_text(json.dumps(row))
        (task,) = read_tasks(file, Columns(**columns))
        return task

    return read


def parts(part):
    return {"prompt": [{"role": "user", "content": [part, {"type": "text", "text": "What?"}]}]}


@pytest.mark.parametrize(
    "row",
    [
        {"question": "<image>What?", "images": ["pictures/a b.png"]},
        {"question": "What?", "Image Path": " pictures\\a b.png "},
        {"question": "What?", "images": '["pictures/a b.png"]'},
        {"question": "What?", "image": BASE64},
        {"question": "<image>What?", "images": [{"bytes": None, "path": "pictures/a b.png"}]},
        parts({"type": "image"}) | {"images": [URL]},
        parts({"type": "image", "image": "pictures/a b.png"}),
        parts({"type": "image_url", "image_url": {"url": URL, "detail": "low"}}),
        parts({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": BASE64}}),
    ],
)
def test_every_form_is_the_same_task(read, row):
    task = read(row)
    assert (task.prompt, task.extra) == (PROMPT, {})


def test_verls_parquet_and_our_own_files(tmp_path):
    import pyarrow.parquet

    row = {"prompt": [{"role": "user", "content": "<image>What?"}], "images": [{"bytes": PNG, "path": "gone.png"}]}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), file := tmp_path / "tasks.parquet")
    tasks = read_tasks(file)
    assert tasks[0].prompt == PROMPT
    write_tasks(again := tmp_path / "again.parquet", tasks)
    assert read_tasks(again)[0].prompt == PROMPT


def test_a_named_column_and_a_conversation_to_imitate(read, tmp_path):
    assert read({"question": "What?", "answer": "Red.", "figure": "pictures/a b.png"}, images="figure").prompt == PROMPT
    (row,) = conversation_rows(tmp_path / "tasks.jsonl", columns := Columns(images="figure"))
    assert conversation_in(row, columns).messages == [*PROMPT, {"role": "assistant", "content": "Red."}]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"question": "<image> or <image>?", "images": [URL]}, "row 1.*places for 2 images, and the row has 1"),
        ({"question": "What?", "images": ["b.png"]}, "row 1.*no image file .*b.png"),
        ({"question": "What?", "images": [URL[:-30]]}, "row 1.*damaged"),
        ({"question": "What?", "videos": ["a.mp4"]}, "row 1.*audio or video"),
    ],
)
def test_a_bad_row_is_refused(read, row, cause):
    with pytest.raises(InputError, match=cause):
        read(row)


def test_a_url_is_fetched_only_if_the_recipe_allows_it(read, tmp_path):
    asked = []

    class Files(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Files, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        row = {"question": "What?", "image_url": f"http://127.0.0.1:{server.server_port}/pictures/a%20b.png"}
        with pytest.raises(InputError, match=r"only with agentic\.columns\.fetch_images"):
            read(row)
        assert not asked
        assert read(row, fetch_images=True).prompt == PROMPT
        server.shutdown()


@pytest.mark.slow
def test_what_cannot_see_is_refused_before_ray_starts(read, tmp_path, tiny_model_path, model_of):
    read({"question": "What?", "answer": "7", "figure": URL})
    keys = [f"data.train_files={tmp_path / 'tasks.jsonl'}", "data.val_files=[]", "data.image_key=figure"]
    with pytest.raises(InputError, match="has an image, but only the models"):
        load_recipe(TOY, [*keys, f"actor_rollout_ref.model.path={tiny_model_path}"])
    for method, cause in {"gae": "needs a critic", "igpo": "by their ids alone"}.items():
        with pytest.raises(InputError, match=cause):
            load_recipe(TOY, [*keys, f"actor_rollout_ref.model.path={model_of('idefics3')}", f"method={method}"])
