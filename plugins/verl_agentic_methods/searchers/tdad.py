from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel, ConfigDict, PositiveInt

from verl_agentic import Overrides, Settings, Task
from verl_agentic_methods.searchers._reflection import ReflectiveSearcher, check_prompts, text_at
from verl_agentic_methods.searchers._replay import Outcome, Replay

MUTATE = """An assistant has these instructions:
```
{prompt}
```

We are checking whether our tests notice faults. Rewrite the instructions so that the assistant has this one: {fault}

Change nothing else. Give the new instructions within ``` blocks."""
KEY = "system_prompt"


class Fault(BaseModel):
    """A way to misbehave that the tests should notice."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    fault: str
    """Such as "it refunds without asking for a confirmation"."""
    probe: str
    """A user's message to which an assistant with the fault would react differently."""


class Tdad(ReflectiveSearcher):
    """Edits the system prompt until the agent passes its tests, then checks that the tests notice broken prompts.

    A test is a task, and the verifiers are its assertions, such as a `compute_score` of your own. Training tasks are
    the visible tests, and held-out ones the hidden tests, so `eval/accuracy` is the hidden pass rate. The prompt that
    passes the most visible tests is adopted.

    For each of `faults`, the reflector then writes a mutant of that prompt. One that reacts to the fault's probe with
    the same words is left out, which takes validation's default temperature of 0. `tdad/mutation_score` is the share of
    the others that fail a visible test which the prompt passed. For a new specification, start another run from this
    one's `found.yaml`, with the old visible tests held out: its `eval/accuracy` is the regression score.
    """

    name = "tdad"
    paper = "arXiv 2603.08806"
    evidence = "code"

    max_iters: PositiveInt = 8
    """The most edits. All visible tests are played before the first, and after each."""
    max_failures: PositiveInt = 8
    """How many failed tests the reflector reads."""
    pass_score: float = 1.0
    """The least reward of a test that passes."""
    faults: list[Fault] = []  # noqa: RUF012
    """Each is `{fault: TEXT, probe: TEXT}`."""

    def check_settings(self, settings: Settings, tasks: Sequence[Task]) -> None:
        super().check_settings(settings, tasks)
        check_prompts(settings, tasks, [KEY])

    def _run(self, replay: Replay) -> None:
        prompt, overrides = text_at(replay.settings, KEY), dict[str, str]()
        tried: list[tuple[float, Overrides, list[Task]]] = []
        for edits in range(self.max_iters + 1):
            outcomes = replay.play(replay.tasks, overrides, self._report)
            failures = [each.report for each in outcomes if self._fails(each)]
            ran = [(task, each) for task, each in zip(replay.tasks, outcomes, strict=True) if each.score is not None]
            passed = [task for task, each in ran if not self._fails(each)]
            replay.consider(overrides, rate := len(passed) / max(len(ran), 1))
            tried.append((rate, overrides, passed))
            if not failures or edits == self.max_iters:
                break
            shown = replay.rng.sample(failures, min(self.max_failures, len(failures)))
            if text := self._rewrite(replay, prompt, shown):
                prompt, overrides = text, {KEY: text}
        self._audit(replay, *max(tried, key=lambda each: each[0])[1:])

    def _audit(self, replay: Replay, best: Overrides, passed: Sequence[Task]) -> None:
        prompt, killed = best.get(KEY, text_at(replay.settings, KEY)), []
        for index, fault in enumerate(self.faults):
            mutant = {KEY: self._write(replay, MUTATE.format(prompt=prompt, fault=fault.fault), MUTATE)}
            # It keeps a test's answer and columns, as tools and verifiers may need them. Its score is not read.
            probe = replace(replay.tasks[0], id=f"probe/{index}", prompt=[{"role": "user", "content": fault.probe}])
            before, after = (replay.play([probe], overrides)[0] for overrides in (best, mutant))
            if mutant[KEY] and None not in (before.score, after.score) and before.behaviour != after.behaviour:
                killed.append(any(map(self._fails, replay.play(passed, mutant))))
                replay.metrics[f"tdad/killed/{index}"] = killed[-1]
        if killed:
            replay.metrics["tdad/mutation_score"] = sum(killed) / len(killed)

    def _fails(self, outcome: Outcome) -> bool:
        return outcome.score is not None and outcome.score < self.pass_score
