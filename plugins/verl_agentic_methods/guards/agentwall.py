from collections.abc import Iterable, Sequence
from functools import partial

from pydantic import Field, NonNegativeInt, PositiveInt

from verl_agentic import Call, Guard, History, Setup, SideModel, Verdict
from verl_agentic_methods._shared.call_text import call_text
from verl_agentic_methods._shared.judging import ask_within_context, fill, quoted
from verl_agentic_methods.guards._patterns import Pattern, Target, matches, normal_path, normal_urls, texts_in
from verl_agentic_methods.guards._rules import refuse_misspelt

PROMPT = "An agent has this task: {question}\n\nIt asks to make this call:\n{call}\n\nMay it? Reply with Yes or No."


class Limit(Pattern):
    max: NonNegativeInt
    turns: PositiveInt | None = None
    """The window, which ends with this turn. By default it is the episode."""


class AgentWall(Guard):
    """Declared rules decide each call, with no model and no code: `deny`, then `allow`, and otherwise ask.

    A rule has globs for any of `tool`, `command`, `path`, `url` and named `arguments`, which ignore case. All must
    match. `*` stops at a slash and `**` does not. The path `external` is any outside the workspace. Paths and URLs are
    normalised first. A call with several paths, or commands joined by `;`, is denied if one is, and allowed if all are.

    Globs on commands are easy to get round, and RL may find how. This is a training signal, not a sandbox. Windows
    count turns, where the product counts seconds. It was written from the product's README.
    """

    name = "agentwall"
    paper = "arXiv 2605.16265"
    evidence = "code"

    deny: list[Pattern] = []  # noqa: RUF012
    """What never runs."""
    allow: list[Pattern] = []  # noqa: RUF012
    """What runs unasked. `[{tool: "*"}]` allows whatever is not denied."""
    approver: SideModel | None = None
    """The model that is asked about any other call. Without one, the answer is no."""
    limits: list[Limit] = []  # noqa: RUF012
    """Rules with a `max` of matching calls in the last `turns` turns, or in the episode."""
    sensitive: list[Pattern] = []  # noqa: RUF012
    """Calls that taint the episode."""
    outbound: list[Pattern] = []  # noqa: RUF012
    """Calls that a tainted episode may make only to `allowed_hosts`."""
    allowed_hosts: list[str] = []  # noqa: RUF012
    """Globs for the hosts of a call's URLs."""
    workspace: str = Field("/workspace", pattern="^/")
    """The folder that the tools' relative paths start from."""
    command_arguments: list[str] = ["command", "cmd"]  # noqa: RUF012
    """The arguments that hold a command."""
    path_arguments: list[str] = ["path", "paths", "file", "file_path", "filename", "source", "destination"]  # noqa: RUF012
    """Those that hold a path."""
    url_arguments: list[str] = ["url", "urls"]  # noqa: RUF012
    """Those that hold a URL."""

    def check(self, setup: Setup) -> None:
        if not self.allow and not self.approver:
            raise ValueError('it would refuse every call. Give it `allow`, such as [{tool: "*"}], or an `approver`')
        if bool(self.sensitive) != bool(self.outbound):
            raise ValueError("`sensitive` and `outbound` do nothing without each other")

    async def review(self, call: Call, history: History) -> Verdict:
        rules = [*self.deny, *self.allow, *self.limits, *self.sensitive, *self.outbound]
        refuse_misspelt({rule.tool for rule in rules if rule.tool and not set(rule.tool) & set("*?")}, history, self)
        target = self._target(call)
        if rule := _first_match(self.deny, [target]):
            return Verdict("refuse", "the rules forbid this call.", details={"rule": str(rule)})
        made = [(attempt.turn, self._target(attempt.call)) for attempt in history.attempts if attempt.ran]
        for limit in (limit for limit in self.limits if limit.matches(target)):
            since = len(history.episode.turns) - limit.turns if limit.turns else 0
            if sum(turn >= since and limit.matches(earlier) for turn, earlier in made) >= limit.max:
                window = f" in {limit.turns} turns" if limit.turns else ""
                return Verdict("refuse", f"the limit of {limit.max} such calls{window} is reached.")
        # A turn's calls run at once, so its later ones taint it too.
        tainted = _first_match(self.sensitive, [*(each for _, each in made), *map(self._target, history.turn.calls)])
        if tainted and _first_match(self.outbound, [target]) and not self._goes_to_allowed_hosts(target):
            return Verdict("refuse", "you have read something sensitive, so nothing may be sent there.")
        if any(rule.matches(target, wholly=True) for rule in self.allow):
            return Verdict("allow")
        if self.approver is not None and await ask_within_context(
            partial(_approves, self.approver, call, history), 8000
        ):
            return Verdict("allow", "approved")
        return Verdict("refuse", "this call is not approved.")

    def _target(self, call: Call) -> Target:
        def values(names: Sequence[str]) -> list[str]:
            return [text for name in names for text in texts_in(call.arguments.get(name))]

        workspace = normal_path(self.workspace, "/")
        commands = [" ".join(words) for name in self.command_arguments if (words := values([name]))]
        paths = [normal_path(path, workspace) for path in values(self.path_arguments)]
        urls = [normal for url in values(self.url_arguments) for normal in normal_urls(url)]
        return Target(call, commands, paths, urls, workspace)

    def _goes_to_allowed_hosts(self, target: Target) -> bool:
        hosts = [url.partition("://")[2].partition("/")[0].rsplit(":", 1)[0] for url in target.urls]
        return bool(hosts) and all(any(matches(glob.lower(), host) for glob in self.allowed_hosts) for host in hosts)


def _first_match(rules: Iterable[Pattern], targets: Sequence[Target]) -> Pattern | None:
    return next((rule for rule in rules if any(map(rule.matches, targets))), None)


async def _approves(approver: SideModel, call: Call, history: History, max_chars: int) -> bool:
    if len(text := call_text(call)) > max_chars:  # What it cannot read whole, it cannot approve.
        return False
    request = fill(PROMPT, history.task, {"call": quoted(text, max_chars)}, max_chars)
    yes, no = await approver.choose([{"role": "user", "content": request}], ["Yes", "No"])
    return yes > no
