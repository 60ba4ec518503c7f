"""The tasks of the recipes searchgym and diagnosis. All that they say is invented."""

import random

from benchmarks.tasks.rows import Files, json_lines, split
from verl_agentic_methods.search_tasks.searchgym_tasks import make_files

PLACES = ("Brindle", "Corvan", "Dunmere", "Elvast", "Farrow", "Galdry")
AILMENTS = ("fever", "palsy", "syndrome")
PARTS = ("ears", "knees", "thumbs", "elbows", "toes", "eyelids")
SIGNS = ("blue", "humming", "striped", "cold", "itching", "glowing")


def diagnosis() -> Files:
    rng = random.Random(0)
    findings = [f"{sign} {part}" for sign in SIGNS for part in PARTS]
    typical = {f"{place} {ailment}": rng.sample(findings, 4) for place in PLACES for ailment in AILMENTS}

    def patient(disease: str) -> list[str]:
        return sorted({*rng.sample(typical[disease], 3), rng.choice(findings)})

    cases = [{"diseases": [disease], "findings": patient(disease)} for disease in list(typical) * 3]
    patients = {", ".join(patient(disease)): disease for disease in rng.choices(list(typical), k=80)}
    tasks = [{"question": f"A patient has {shown}. Which disease?", "answer": name} for shown, name in patients.items()]
    return split("diagnosis", tasks, held_out=16) | {
        "diagnosis_diseases.jsonl": json_lines({"name": name, "findings": own} for name, own in typical.items()),
        "diagnosis_cases.jsonl": json_lines(cases),
        "diagnosis_corpus.txt": "".join(f"{name} often begins with {own[0]}.\n" for name, own in typical.items()),
    }


def files() -> Files:
    return diagnosis() | {
        f"searchgym_{name}.jsonl": json_lines(rows) for name, rows in make_files(40, 60, 20, 0).items()
    }
