from statistics import fmean

from verl_agentic import Context, Searcher, State, Trials


class BestPrompt(Searcher):
    """Plays each of some system prompts on the same tasks, and adopts the one with the most reward so far."""

    name = "best_prompt"

    prompts: tuple[str, ...] = ("Be brief.", "Think step by step.")
    """The system prompts to choose among."""

    def search(self, state: State, trials: Trials, context: Context) -> None:
        tasks = trials.draw(trials.left // len(self.prompts))
        totals = state.setdefault("_totals", dict.fromkeys(self.prompts, 0.0))
        for prompt in self.prompts:
            groups = trials.play(tasks, {"system_prompt": prompt})
            totals[prompt] += fmean([episode.total_reward for group in groups for episode in group.counted] or [0])
        trials.adopted = {"system_prompt": max(totals, key=totals.get)}
