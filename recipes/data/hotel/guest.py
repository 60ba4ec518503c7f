"""A scripted guest, who says what the task's ticket does and leaves at the first message that is no question."""

import json
from pathlib import Path

TICKETS = {task["id"]: task["ticket"] for task in json.loads(Path(__file__).with_name("tasks.json").read_text())}


def reply(task, messages, rng):
    if not messages or "?" in messages[-1]["content"]:
        return TICKETS[task.extra["task"]]
    return None
