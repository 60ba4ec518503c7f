"""One Chromium for a rollout worker, and pages in it that reach only the sites that the recipe names."""

import asyncio
import os
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from verl_agentic import InfrastructureError

FOLDER_SITE = "http://task.localhost"
"""Where a page finds the files of `folder`. Nothing listens there: the browser is handed them."""

_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")


def find_program(given: str | None) -> str:
    if not (path := next(filter(None, map(shutil.which, [given] if given else _PROGRAMS)), None)):
        raise ValueError(f"it needs {given or 'Chromium'} on PATH. Install it, or name another in `program`")
    return path


def site_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}".lower()


class Chromium:
    """It starts with the first page, and again if it has died."""

    def __init__(self, program: str, sites: Sequence[str], folder: Path | None) -> None:
        self._program, self._sites, self._folder = program, set(map(site_of, sites)), folder
        self._starting = asyncio.Lock()
        self._playwright: Any = None
        self._browser: Any = None

    @property
    def is_running(self) -> bool:
        return bool(self._browser and self._browser.is_connected())

    async def new_page(self, width: int, height: int) -> Any:
        """With cookies and storage of its own. Close its `context`."""
        async with self._starting:
            if not self.is_running:
                await self._launch()
        viewport = {"width": width, "height": height}
        context = await self._browser.new_context(viewport=viewport, accept_downloads=False, service_workers="block")
        await context.route("**", self._answer)
        return await context.new_page()

    async def stop(self) -> None:
        if self._browser:
            await self._browser.close()
        if self._playwright:
            await self._playwright.stop()

    async def _launch(self) -> None:
        from playwright.async_api import Error, async_playwright

        # Routes see neither redirects, sockets nor the browser's own requests. With these, no other host resolves.
        rules = ", ".join(["MAP * ~NOTFOUND", *(f"EXCLUDE {urlsplit(site).hostname}" for site in sorted(self._sites))])
        flags = [f"--host-resolver-rules={rules}", "--no-proxy-server"]
        self._playwright = self._playwright or await async_playwright().start()
        launch = partial(self._playwright.chromium.launch, executable_path=self._program, args=flags)
        try:
            self._browser = await launch(chromium_sandbox=os.geteuid() != 0)  # Its sandbox refuses root.
        except Error as error:
            raise InfrastructureError(f"Chromium did not start: {error.message[:500]}") from None

    async def _answer(self, route: Any) -> None:
        site = site_of(url := route.request.url)
        if site in self._sites:
            await route.continue_()
        elif site == FOLDER_SITE and self._folder:
            file = (self._folder / unquote(urlsplit(url).path).lstrip("/")).resolve()
            is_served = file.is_relative_to(self._folder.resolve()) and file.is_file()
            await (route.fulfill(path=file) if is_served else route.fulfill(status=404))
        else:
            await route.abort("aborted")  # Unlike other errors, this leaves the page as it is.
