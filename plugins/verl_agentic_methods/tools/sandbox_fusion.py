from typing import Any

from pydantic import PositiveFloat, PositiveInt

from verl_agentic import InfrastructureError, Result, Setup, Tool, ToolSpec, TypedFunction
from verl_agentic_methods._shared.parameters import check_time_limit
from verl_agentic_methods.tools._http import JsonClient, ServerUrl


class SandboxFusion(Tool):
    """Runs each call as a program of its own on a SandboxFusion server. No state lasts between calls."""

    name = "sandbox_fusion"

    url: ServerUrl
    """The server's full address, which usually ends in `/run_code`."""
    language: str = "python"
    """One of the server's languages. The model calls the tool by this name."""
    time_limit: PositiveFloat = 10.0
    """Seconds that the server gives the compiler, and then the program. The model is told if it runs out."""
    memory_mb: PositiveInt = 1024
    """The program's memory."""

    _client: JsonClient | None = None

    def check(self, setup: Setup) -> None:
        check_time_limit(self.time_limit, self.timeout)

    def timeout_is_failure(self) -> bool:
        return True

    async def setup(self) -> list[ToolSpec]:
        self._client = JsonClient(self.url)
        description = f"Runs a {self.language} program and returns what it prints."
        return [ToolSpec(self.language, description, TypedFunction(self.run).spec.parameters)]

    async def teardown(self) -> None:
        if self._client:
            await self._client.close()

    async def run(self, code: str) -> Result:
        assert self._client is not None, "`setup` comes first"
        limits = {"compile_timeout": self.time_limit, "run_timeout": self.time_limit, "memory_limit_MB": self.memory_mb}
        return self._read(await self._client.post({"code": code, "language": self.language, **limits}))

    def _read(self, reply: Any) -> Result:
        match reply:
            case {"status": "Success" | "Failed", "run_result": dict(stage)}:
                pass
            case {"status": "Failed", "compile_result": dict(stage)}:
                pass
            case _:
                raise InfrastructureError(f"the server at {self.url} ran nothing: {str(reply)[:300]}")
        text = ((stage.get("stdout") or "") + (stage.get("stderr") or "")).rstrip()
        if stage.get("status") == "TimeLimitExceeded":
            return Result(f"{text}\nError: timed out after {self.time_limit:g} s".lstrip(), "timeout")
        return Result(text, "ok" if reply["status"] == "Success" else "error")
