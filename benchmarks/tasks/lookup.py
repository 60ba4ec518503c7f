"""The tasks of the recipes selective and chain.

SmolLM2-135M follows examples but not instructions, so each prompt opens with a few solved questions.
"""

import random
from collections.abc import Iterator, Sequence

from benchmarks.tasks.rows import Files, Row, json_lines
from verl_agentic import Message

# Those that SmolLM2-135M-Instruct gives with a probability of at least 0.25 under the tool-free prompt.
_CAPITALS = """
    Afghanistan: Kabul, Albania: Tirana, Algeria: Algiers, Argentina: Buenos Aires, Australia: Canberra,
    Austria: Vienna, Bangladesh: Dhaka, Belgium: Brussels, Bulgaria: Sofia, Chile: Santiago, China: Beijing,
    Cuba: Havana, Cyprus: Nicosia, Denmark: Copenhagen, Ecuador: Quito, Egypt: Cairo, England: London,
    Estonia: Tallinn, Finland: Helsinki, France: Paris, Germany: Berlin, Ghana: Accra, Greece: Athens,
    Haiti: Port-au-Prince, Hungary: Budapest, Iceland: Reykjavik, Iran: Tehran, Iraq: Baghdad, Ireland: Dublin,
    Japan: Tokyo, Kenya: Nairobi, Latvia: Riga, Lebanon: Beirut, Lithuania: Vilnius, Mexico: Mexico City,
    Morocco: Rabat, Nepal: Kathmandu, Nicaragua: Managua, Norway: Oslo, Oman: Muscat, Pakistan: Islamabad,
    Portugal: Lisbon, Romania: Bucharest, Russia: Moscow, Rwanda: Kigali, Scotland: Edinburgh, Serbia: Belgrade,
    Slovenia: Ljubljana, Somalia: Mogadishu, Spain: Madrid, Sudan: Khartoum, Sweden: Stockholm, Syria: Damascus,
    Taiwan: Taipei, Thailand: Bangkok, Tunisia: Tunis, Uganda: Kampala, Venezuela: Caracas, Wales: Cardiff,
    Zambia: Lusaka
"""
CAPITALS = [tuple(entry.strip().split(": ")) for entry in _CAPITALS.split(",")]
HELD_OUT_OF_EACH_KIND = 24
CHAINS, HELD_OUT_CHAINS = 96, 32


def invented_names(rng: random.Random) -> Iterator[str]:
    """Names that can be pronounced, each of which comes once."""
    onsets = ["B", "D", "Dr", "F", "G", "Gr", "K", "M", "N", "S", "T", "V", "Z"]
    endings = ["dor", "lix", "mek", "nor", "rax", "sk", "vor", "zan"]
    names = [onset + vowel + ending for onset in onsets for vowel in "aiou" for ending in endings]
    return iter(rng.sample(names, len(names)))


def few_shot(system: str, examples: Sequence[tuple[str, str]], question: str) -> list[Message]:
    pairs = [message for asked, said in examples for message in (("user", asked), ("assistant", said))]
    return [{"role": role, "content": text} for role, text in [("system", system), *pairs, ("user", question)]]


def searched(query: str, document: str) -> str:
    return f"<search>{query}</search><result>Doc 1 {document}</result>"


def accepted(answer: str) -> list[str]:
    return [answer, f"It is {answer}"]


def capital_fact(country: str, capital: str) -> str:
    return f"The capital of {country} is {capital}."


def capital_task(kind: str, country: str, capital: str) -> Row:
    def looked_up(country: str, capital: str) -> tuple[str, str]:
        return f"Capital of {country}?", f"{searched(country, capital_fact(country, capital))}It is {capital}."

    question, recalled = f"Capital of {country}?", ("Capital of Peru?", "It is Lima.")
    examples = [looked_up("Vesk", "Orlo"), recalled, looked_up("Tarn", "Bim")]
    return {
        "id": country,
        "kind": kind,
        "answer": accepted(capital),
        "prompt": few_shot("Answer, or search first.", examples, question),
        "tool_free_prompt": few_shot("Answer.", [recalled], question),
    }


def selective(rng: random.Random) -> tuple[list[Row], list[Row], list[str]]:
    """Half of the capitals are well known, and half are invented. The corpus has both."""
    names = invented_names(rng)
    pairs = [(known, (next(names), next(names))) for known in rng.sample(CAPITALS, len(CAPITALS))]
    rows = [row for known, new in pairs for row in (capital_task("known", *known), capital_task("unknown", *new))]
    held_out = 2 * HELD_OUT_OF_EACH_KIND
    return rows[held_out:], rows[:held_out], sorted(capital_fact(*fact) for pair in pairs for fact in pair)


def chain_facts(person: str, town: str, country: str) -> tuple[str, str]:
    # Both name the town. BM25 ranks the second higher for it, as it is shorter.
    return f"{person} was born in {town}.", f"{town} is in {country}."


def chain_task(person: str, town: str, country: str) -> Row:
    def solved(person: str, town: str, country: str) -> tuple[str, str]:
        birth, place = chain_facts(person, town, country)
        # Without words between them, `><` would be one token here, but never in a rollout.
        return f"Country of {person}?", f"{searched(person, birth)}Next: {searched(town, place)}It is {country}."

    examples = [solved("Ana", "Vesk", "Orlo")]
    prompt = few_shot("Search twice, then answer.", examples, f"Country of {person}?")
    searches = [f"<search>{query}</search>" for query in (person, town)]
    hints: Row = {"reference_actions": searches, "waypoints": list(chain_facts(person, town, country))}
    hints["document"] = "Search the person, then the town that you find, and answer with its country."
    return {"id": person, "answer": accepted(country), "prompt": prompt, **hints}


def chain(rng: random.Random) -> tuple[list[Row], list[Row], list[str]]:
    """A person leads to a town, and the town to a country: two searches, then the answer."""
    names = invented_names(rng)
    chains = [(next(names), next(names), next(names)) for _ in range(CHAINS)]
    rows = [chain_task(*each) for each in chains]
    facts = sorted(fact for each in chains for fact in chain_facts(*each))
    return rows[HELD_OUT_CHAINS:], rows[:HELD_OUT_CHAINS], facts


def files() -> Files:
    written: Files = {}
    for recipe, generate in {"selective": selective, "chain": chain}.items():
        train, test, corpus = generate(random.Random(0))
        written[f"{recipe}_train.jsonl"] = json_lines(train)
        written[f"{recipe}_test.jsonl"] = json_lines(test)
        written[f"{recipe}_corpus.txt"] = "".join(f"{fact}\n" for fact in corpus)
    return written
