"""A taskset of `verifiers`: one question each, with a tool that has state if `task.tools` is given."""

import verifiers.v1 as vf

__all__ = ["Sums"]


class Tally(vf.State):
    total: int = 0


class Adder(vf.Toolset[vf.ToolsetConfig, Tally]):
    TOOL_PREFIX = None

    @vf.tool
    def add(self, number: int) -> str:
        """Adds to the tally."""
        self.state.total += number
        return f"The tally is {self.state.total}."


class SumData(vf.TaskData):
    answer: int


class SumConfig(vf.TaskConfig):
    tools: vf.ToolsetConfig | None = None


class Sum(vf.Task[SumData, Tally, SumConfig]):
    @classmethod
    def toolsets(cls, config):
        return [Adder(config.tools)] if config.tools else []

    @vf.stop
    async def overshot(self, trace: vf.Trace) -> bool:
        return trace.state.total > self.data.answer

    @vf.reward(weight=1.0)
    async def said(self, trace) -> float:
        return float(trace.last_reply == str(self.data.answer))

    @vf.reward(weight=0.5)
    async def tallied(self, trace) -> float:
        return float(trace.state.total >= self.data.answer)


class SumsConfig(vf.TasksetConfig):
    task: SumConfig = SumConfig()


class Sums(vf.Taskset[Sum, SumsConfig]):
    def load(self):
        rows = [SumData(prompt=f"What is {n} + {n}?", system_prompt="Be brief.", answer=2 * n) for n in range(1, 4)]
        return [Sum(row, self.config.task) for row in rows]


async def runs_it(trace, runtime) -> float:
    return float((await runtime.run(["test", trace.last_reply, "=", "2"], {})).exit_code == 0)


if __name__ == "__main__":
    Adder.run()
