"""An invented world: a graph of people, cities, countries, universities and companies, with an article on each."""

from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

_ONSETS = ("b", "br", "d", "dr", "f", "g", "k", "l", "m", "n", "p", "r", "s", "st", "t", "v", "z")
_SYLLABLES = [onset + end for onset in _ONSETS for end in ("a", "e", "i", "o", "u", "an", "or", "il")]
_PEOPLE_FOR_ONE = {"person": 1, "city": 5, "country": 10, "university": 10, "company": 10}


class Relation(NamedTuple):
    source: str
    target: str
    phrase: str
    """What a question calls the target, given the source."""
    reverse: str
    """The same for the source, given the target, or for all its sources."""
    is_one_to_one: bool = False
    is_in_abstract: bool = False


RELATIONS = (
    Relation("country", "city", "the capital of {}", "the country whose capital is {}", True, True),
    Relation("city", "country", "the country of {}", "the cities of {}", False, True),
    Relation("person", "city", "the birthplace of {}", "the people born in {}", False, True),
    Relation("person", "company", "the employer of {}", "the employees of {}", False, True),
    Relation("company", "person", "the founder of {}", "the company founded by {}", True, True),
    Relation("university", "city", "the seat of {}", "the universities in {}", False, True),
    Relation("person", "university", "the alma mater of {}", "the graduates of {}"),
    Relation("person", "person", "the mentor of {}", "the pupil of {}", True),
    Relation("city", "person", "the mayor of {}", "the city whose mayor is {}", True),
    Relation("country", "person", "the president of {}", "the country whose president is {}", True),
    Relation("university", "person", "the rector of {}", "the university whose rector is {}", True),
    Relation("company", "city", "the home town of {}", "the companies based in {}"),
)
NUMBERS = {
    "person": ("the birth year of {}", 1920, 2000),
    "city": ("the population of {}", 10_000, 900_000),
    "country": ("the area in square miles of {}", 10_000, 900_000),
    "university": ("the founding year of {}", 1200, 1900),
    "company": ("the founding year of {}", 2020, 2090),
}


@dataclass(eq=False)
class Entity:
    kind: str
    name: str
    number: int
    links: dict[str, "Link"] = field(default_factory=dict)
    """Those with one target, by their phrases. Questions follow only these."""
    lists: dict[str, list[str]] = field(default_factory=dict)

    @property
    def abstract(self) -> str:
        facts = (self._fact(phrase, link.target.name) for phrase, link in self.links.items() if link.is_in_abstract)
        return " ".join([f"{self.name} is a {self.kind}.", *facts])

    @property
    def text(self) -> str:
        facts = [self._fact(phrase, link.target.name) for phrase, link in self.links.items() if not link.is_in_abstract]
        facts.append(self._fact(NUMBERS[self.kind][0], str(self.number)))
        facts += [self._fact(phrase, ", ".join(names), "include") for phrase, names in self.lists.items()]
        return " ".join([self.abstract, *facts])

    def _fact(self, phrase: str, value: str, verb: str = "is") -> str:
        return f"T{phrase[1:].format(self.name)} {verb} {value}."


class Link(NamedTuple):
    target: Entity
    is_in_abstract: bool


def make_world(people: int, rng: Random) -> list[Entity]:
    taken: set[str] = set()

    def word() -> str:
        """No two names share one, so that a wrong answer gets no part of the F1 score for it."""
        while (made := "".join(rng.choices(_SYLLABLES, k=3)).capitalize()) in taken:
            pass
        taken.add(made)
        return made

    def entity(kind: str) -> Entity:
        name = f"{word()} {word()}" if kind == "person" else word()
        return Entity(kind, name, rng.randint(*NUMBERS[kind][1:]))

    kinds = {kind: [entity(kind) for _ in range(people // share)] for kind, share in _PEOPLE_FOR_ONE.items()}
    for relation in RELATIONS:
        sources, pool = kinds[relation.source], kinds[relation.target]
        targets = rng.sample(pool, len(sources)) if relation.is_one_to_one else rng.choices(pool, k=len(sources))
        for source, target in zip(sources, targets, strict=True):
            if relation.target == "country" and (capital := source.links.get(RELATIONS[0].reverse)):
                target = capital.target
            if source is not target:
                _link(source, target, relation)
    return [entity for entities in kinds.values() for entity in entities]


def _link(source: Entity, target: Entity, relation: Relation) -> None:
    source.links[relation.phrase] = Link(target, relation.is_in_abstract)
    if relation.is_one_to_one:
        target.links[relation.reverse] = Link(source, False)
    else:
        target.lists.setdefault(relation.reverse, []).append(source.name)
