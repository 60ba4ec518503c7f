from verl_agentic import Environment, EnvironmentBuilder, Setup, Task, ToolManager
from verl_agentic_methods._shared.judging import is_blank
from verl_agentic_methods._shared.tasks import column
from verl_agentic_methods._shared.text import as_text
from verl_agentic_methods.basic.tools import Tools
from verl_agentic_methods.conversations._dialogue import Dialogue
from verl_agentic_methods.conversations._speaker import INSTRUCTIONS, Speaker, with_brief


class User(Speaker):
    """A conversation: a simulated user answers each turn of plain text, and the tools answer calls.

    The user is a side model that alone is shown the task's brief, or a script. It sees no reasoning, call or result,
    nor the text of a turn that makes a call, and its words are never trained. If the task has no prompt the user
    speaks first, once for the whole group. It leaves by writing ###STOP###. If its model fails, the episode is left
    out. A script is given the messages so far, its own with the role `user`. It keeps no state, so that it can fork.
    """

    name = "user"

    brief_column: str = "brief"
    """The column that says who the user is, and what it wants and knows."""
    instructions: str = INSTRUCTIONS
    """What the user model is told before its brief."""
    answer_tag: str | None = "answer"
    """A turn that closes this tag is the final answer, and gets no reply. With none, only the user can end it."""
    inner: EnvironmentBuilder = Tools()
    """What answers the calls."""

    def check(self, setup: Setup) -> None:
        super().check(setup)
        for manager in (plugin for plugin in setup.plugins if isinstance(plugin, ToolManager)):
            if manager.answer_tag and self.answer_tag not in (None, manager.answer_tag):
                raise ValueError(f"the {manager} has answers in <{manager.answer_tag}>. Set `answer_tag` to the same")
        for task in setup.tasks if self.model else ():
            if is_blank(as_text(column(task, self.brief_column) or "")):
                raise ValueError(f"task {task.id} has an empty '{self.brief_column}'")

    def brief(self, task: Task) -> str:
        return with_brief(self.instructions, column(task, self.brief_column))

    def build(self, tools: Environment, task: Task, seed: int) -> Environment:
        return Dialogue(self.inner.build(tools, task, seed), self, task, seed, self.answer_tag)
