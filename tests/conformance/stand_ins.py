"""What bundled plugins need from outside: a side model, a code server, and calls that make sense to a tool."""

import json
import random
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from verl_agentic import Call, SideModel, ToolManager
from verl_agentic.side_models.replies import Action

REPLIES = (
    "",
    "5",
    "<answer>5</answer>",
    "[]",
    '{"title": ',
    "Confidence: 80",
    "Add.\n\nThen check.",
    "é\x00😀",
)


class RandomSideModel(SideModel):
    """It answers with nonsense, the same for the same request."""

    path: str = "random"

    async def chat(self, messages, *, max_tokens, temperature=0, seed=0):
        return random.Random(f"{messages} {seed}").choice(REPLIES)

    async def sample(self, messages, *, max_tokens, temperature=1, seed=0):
        text = await self.chat(messages, max_tokens=max_tokens, seed=seed)
        return text, [-0.5] * (len(text) + 1)

    async def act(self, messages, *, seed=0, **settings):
        return Action(random.Random(f"{messages} {seed}").choice([*REPLIES, "call 0", "call 0", "call 2"]))

    async def choose(self, messages, options):
        chances = numbers(messages, len(options))
        return (chances / chances.sum()).tolist()

    async def logprobs(self, context_ids, continuation_ids):
        return (-numbers(context_ids, len(continuation_ids))).tolist()

    async def top_logprobs(self, context_ids, continuation_ids, k):
        return [list(range(k)) for _ in continuation_ids], [[-1.0 - i for i in range(k)] for _ in continuation_ids]

    async def embed(self, texts):
        rows = np.array([numbers(text, 4) for text in texts]).reshape(-1, 4)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    async def score(self, messages):
        return numbers(messages, 1)[0]

    async def entails(self, pairs):
        return numbers(pairs, len(pairs)).tolist()


def numbers(request, count):
    rng = random.Random(repr(request))
    return np.array([rng.uniform(0.01, 1) for _ in range(count)])


class Commands(ToolManager):
    """Turns most of what a model writes into one of these texts, as the only tool's only argument."""

    name = "commands"

    texts: list[str]

    def parse(self, text, specs):
        (spec,) = specs.values()
        (argument,) = spec.parameters["properties"]
        return [Call(spec.name, {argument: random.Random(text).choice([*self.texts, text])})] if len(text) > 5 else []

    def reply(self, calls, results):
        return [{"role": "user", "content": result.text} for result in results]


class EchoingRunner(BaseHTTPRequestHandler):
    def do_POST(self):
        code = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["code"]
        run = {"status": "Finished", "stdout": code, "stderr": None}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"status": "Success", "compile_result": None, "run_result": run}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def sandbox_fusion_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), EchoingRunner) as server:
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/run_code"
        server.shutdown()
