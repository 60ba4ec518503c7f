from verl_agentic import Turn


def observed_text(turn: Turn) -> str:
    """What the environment answered, without the results of calls that failed or could not run."""
    if turn.results:
        return "\n".join(result.text for result in turn.results if result.status == "ok")
    if isinstance(turn.reply, list):
        return "\n".join(str(message["content"]) for message in turn.reply)
    return turn.reply or ""
