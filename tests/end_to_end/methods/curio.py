def reply(task, messages, rng):
    """It is content with a high digit."""
    return None if messages[-1]["content"][-1:] > "4" else task.extra["user_type"]
