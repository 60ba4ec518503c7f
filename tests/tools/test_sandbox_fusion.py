import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.kit.scripted import play
from tests.tools.helpers import results_of, tagged
from verl_agentic import StopReason
from verl_agentic_methods.tools.sandbox_fusion import SandboxFusion


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        status, reply = self.server.replies.pop(0)
        self.send_response(status)
        self.end_headers()
        self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/run_code"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def reply(status, stage="run_result", outcome="Finished", stdout=None, stderr=None):
    stages = {"compile_result": None, "run_result": None}
    return 200, {
        "status": status,
        "message": "",
        **stages,
        stage: {"status": outcome, "stdout": stdout, "stderr": stderr},
    }


def test_what_the_program_did_is_an_observation(server):
    server.replies = [
        (503, "busy"),
        reply("Success", stdout="5\n"),
        reply("Failed", stdout="a\n", stderr="boom"),
        reply("Failed", "compile_result", stderr="expected ;"),
        reply("Failed", outcome="TimeLimitExceeded"),
    ]
    tool = SandboxFusion(url=server.url, language="cpp", time_limit=2, memory_mb=99, backoff=0)
    assert [(result.status, result.text) for result in results_of(tool, "cpp", *"abcd")] == [
        ("ok", "5"),
        ("error", "a\nboom"),
        ("error", "expected ;"),
        ("timeout", "Error: timed out after 2 s"),
    ]
    limits = {"memory_limit_MB": 99, "compile_timeout": 2, "run_timeout": 2}
    assert server.requests[:2] == [{"code": "a", "language": "cpp", **limits}] * 2


@pytest.mark.parametrize("failure", [(500, "down"), (200, "<html>"), (200, []), reply("SandboxError", outcome="Error")])
def test_the_servers_failure_is_not_the_models(server, failure):
    server.replies = [failure] * 2
    episode = play(tagged("python", "1"), tools=[SandboxFusion(url=server.url, retries=1, backoff=0)])
    assert episode.stop is StopReason.FAILURE and server.url in episode.labels["failure"]
    assert not server.replies
