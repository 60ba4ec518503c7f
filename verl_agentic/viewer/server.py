"""Serving the viewer to this machine alone."""

import re
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from verl_agentic.errors import InputError
from verl_agentic.viewer.page import as_json, build_page
from verl_agentic.viewer.resources import resource
from verl_agentic.viewer.run import ViewedRun

# Any port, as an SSH tunnel may change it. Another name would be a web page that has rebound its DNS to loopback.
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)


class ViewerServer(ThreadingHTTPServer):
    def __init__(self, runs: Sequence[ViewedRun], port: int) -> None:
        """Port 0 is any free one."""
        self.runs = runs
        super().__init__(("127.0.0.1", port), _Handler)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    server: ViewerServer

    def do_GET(self) -> None:
        path = self.path.partition("?")[0].removeprefix("/")
        if not _LOCAL_HOST.fullmatch(self.headers.get("Host", "")):
            return self._send(HTTPStatus.FORBIDDEN, "The viewer answers only as localhost or 127.0.0.1.")
        if not path:
            return self._send(HTTPStatus.OK, build_page(), "text/html")
        try:
            self._send(HTTPStatus.OK, as_json(resource(self.server.runs, path)), "application/json")
        except FileNotFoundError:
            self._send(HTTPStatus.NOT_FOUND, f"There is no {path}.")
        except (InputError, OSError) as error:
            self._send(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))

    def log_message(self, format: str, *args: object) -> None:
        """The page polls, so a line a request would flood the terminal."""

    def _send(self, status: HTTPStatus, text: str, kind: str = "text/plain") -> None:
        body = text.encode(errors="replace")
        with suppress(ConnectionError):  # The page has moved on.
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Cross-Origin-Resource-Policy", "same-origin")
            self.end_headers()
            self.wfile.write(body)
