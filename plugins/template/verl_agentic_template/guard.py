from verl_agentic import Call, Guard, History, Verdict


class NoRepeats(Guard):
    """Refuses a call that the episode has already made."""

    name = "no_repeats"

    async def review(self, call: Call, history: History) -> Verdict:
        if any(attempt.ran and attempt.call == call for attempt in history.attempts):
            return Verdict("refuse", "you have made this call before.")
        return Verdict("allow")
