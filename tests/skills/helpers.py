from tests.kit.stages import Run


def guided(guide, script, tasks=None, size=2, **keys):
    return Run(script, tasks, size, **{"guides": [guide], "validation": {"guides": True}, **keys})


def shown(group):
    (skills,) = {tuple(episode.labels["skills"]) for episode in group.episodes}
    return list(skills)


def skills_of(run):
    (state,) = run.states.values()
    return state["skills"]


def texts_of(run):
    return [skill["text"] for skill in skills_of(run).values()]
