from dataclasses import dataclass, replace
from typing import Literal, cast

from verl_agentic import Call, Result, Task, Tool, ToolSession, ToolSpec
from verl_agentic_methods._shared.calls import text_of, text_spec
from verl_agentic_methods.sandbox import RESTARTED, Interpreter, Language, Sandboxed, without_addresses

_SPECS = {
    "python": text_spec("python", "Runs Python code and returns what it prints. Variables and files persist.", "code"),
    "bash": text_spec("bash", "Runs a shell command and returns what it prints. Files persist.", "command"),
}


class _SandboxTool(Sandboxed, Tool):
    def forks(self) -> Literal["replay"]:
        return "replay"

    async def setup(self) -> list[ToolSpec]:
        await self.try_sandbox()
        return [_SPECS[self.name]]

    async def open(self, task: Task, seed: int) -> ToolSession:
        interpreter = Interpreter(self, seed)
        await interpreter.start()
        return _SandboxSession(interpreter)


class Python(_SandboxTool):
    """A Python interpreter for each episode, in a sandbox with no network and none of your files.

    It has the packages that are installed beside verl-agentic. After a timeout or a crash it starts afresh.
    """

    name = "python"

    bash: bool = False
    """Also offers `bash`, on the same files."""

    async def setup(self) -> list[ToolSpec]:
        specs = await super().setup()
        return [*specs, _SPECS["bash"]] if self.bash else specs


class Bash(_SandboxTool):
    """A shell for each episode, in a sandbox with no network and none of your files.

    Files, the working folder, functions and exported variables last from one command to the next.
    """

    name = "bash"


@dataclass
class _SandboxSession(ToolSession):
    interpreter: Interpreter

    async def call(self, call: Call) -> Result:
        code = text_of(call, _SPECS[call.name])
        notice = "" if self.interpreter.running else RESTARTED
        result = await self.interpreter.run(cast(Language, call.name), code)
        return replace(result, text=notice + without_addresses(result.text).rstrip())

    async def close(self) -> None:
        await self.interpreter.stop()
