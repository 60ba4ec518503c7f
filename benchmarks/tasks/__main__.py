from pathlib import Path

from benchmarks.tasks import (
    arithmetic,
    chores,
    decisions,
    homes,
    lookup,
    operators,
    pets,
    retrieval,
    tool_examples,
    word_pairs,
)

FOLDER = Path(__file__).parents[2] / "recipes" / "data"
GENERATORS = (arithmetic, chores, decisions, homes, lookup, operators, pets, retrieval, tool_examples, word_pairs)

if __name__ == "__main__":
    for generator in GENERATORS:
        for name, text in generator.files().items():
            (FOLDER / name).write_text(text)
