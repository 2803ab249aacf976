"""Seeded generators make the starter bank's items, and training examples that are none of them."""

import calendar
from collections.abc import Callable, Collection, Iterator
from itertools import count, islice
from pathlib import Path
from random import Random
from string import ascii_uppercase
from typing import Any

from tinyops.protocols.catalog import load_protocol
from tinyops.records import Item

Fields = dict[str, Any]
ITEMS_PER_SCENARIO = 400

_NAMES = [
    "Tom",
    "Ann",
    "Sam",
    "Kim",
    "Bob",
    "Sue",
    "Joe",
    "Amy",
    "Ben",
    "Eve",
    "Dan",
    "Mary",
    "Max",
    "Jane",
    "Paul",
    "Lisa",
]
_THINGS = ["cup", "hat", "pen", "book", "ball", "key", "bag", "map", "box", "coin", "ring", "drum", "kite", "lamp"]
_PLACES = ["park", "shop", "bank", "farm", "lake", "school", "beach", "office"]
_OPPOSITES = (("taller", "shorter"), ("older", "younger"), ("faster", "slower"), ("richer", "poorer"))
_DAYS = [day.name.title() for day in calendar.Day]
_MONTHS = [month.name.title() for month in calendar.Month]


def _choice(random: Random, question: str, right: object, wrong: Collection[object]) -> Fields:
    choices = [str(right), *map(str, wrong)]
    random.shuffle(choices)
    return {"question": question, "choices": choices, "answer": choices.index(str(right))}


def _owner(random: Random) -> Fields:
    size = random.randint(2, 3)
    names, things = random.sample(_NAMES, size), random.sample(_THINGS, size)
    facts = random.sample([f"{name} has the {thing}." for name, thing in zip(names, things, strict=True)], size)
    return _choice(random, f"{' '.join(facts)} The {things[0]} belongs to", names[0], names[1:])


def _whereabouts(random: Random) -> Fields:
    (name, other), places = random.sample(_NAMES, 2), random.sample(_PLACES, 3)
    moves = [f"{name} ran to the {places[1]}.", f"{name} ran to the {places[0]}."]
    moves.insert(random.randint(0, 2), f"{other} ran to the {places[2]}.")
    return _choice(random, f"{' '.join(moves)} {name} is at the", places[0], places[1:])


def _comparison(random: Random) -> Fields:
    first, second = random.sample(_NAMES, 2)
    said, opposite = random.sample(random.choice(_OPPOSITES), 2)
    asked, right, wrong = random.choice(((said, first, second), (opposite, second, first)))
    return _choice(random, f"{first} is {said} than {second}. The {asked} one is", right, [wrong])


def _negation(random: Random) -> Fields:
    name, (wrong, right) = random.choice(_NAMES), random.sample(_THINGS, 2)
    wording = random.choice(("the {0}, not the {1}", "not the {1} but the {0}", "the {0} instead of the {1}"))
    return _choice(random, f"{name} took {wording.format(right, wrong)}. {name} has the", right, [wrong])


def _sequence(random: Random) -> Fields:
    cycle: list[Any] = random.choices((list(range(100)), list(ascii_uppercase), _MONTHS, _DAYS), (12, 5, 2, 1))[0]
    step = random.choice((1, 1, 2, 2, 3, 4, 5, 10, -1, -1, -2, -3, -5) if len(cycle) == 100 else (1, 1, 2, -1, -2))
    shown = random.randint(3, 4 if len(cycle) > 26 else 5)
    if len(cycle) > len(_MONTHS):  # numbers and letters do not wrap around
        start = random.choice([first for first in range(len(cycle)) if 0 <= first + shown * step < len(cycle)])
    else:
        start = random.randrange(len(cycle))
    terms = [cycle[(start + n * step) % len(cycle)] for n in range(shown + 1)]
    wrong = [cycle[(start + shown * step + miss) % len(cycle)] for miss in random.sample((-3, -2, -1, 1, 2, 3), 3)]
    return _choice(random, "Next: " + "".join(f"{term}, " for term in terms[:-1]).rstrip(), terms[-1], wrong)


def _arithmetic(random: Random) -> Fields:
    most_first, most_second = random.choice(((9, 9), (20, 9), (20, 20), (99, 9), (60, 60), (300, 30)))
    first, second = random.randint(1, most_first), random.randint(1, most_second)
    question, answer = random.choice(
        (
            (f"{first} + {second}", first + second),
            (f"{first + second} - {second}", first),
            (f"{first % 13} * {second % 13}", (first % 13) * (second % 13)),
            (f"{second} added to {first}", first + second),
            (f"The larger of {first} and {second}", max(first, second)),
            (f"The smaller of {first} and {second}", min(first, second)),
            (f"The number after {first * second}", first * second + 1),
            (f"The last digit of {first * second}", first * second % 10),
            (f"Twice {first + second}", 2 * (first + second)),
        )
    )
    return {"question": f"{question} =", "answer": str(answer)}


_GENERATORS: dict[str, dict[str, Callable[[Random], Fields]]] = {
    "reading": {"owner": _owner, "whereabouts": _whereabouts, "comparison": _comparison, "negation": _negation},
    "sequences": {"sequences": _sequence},
    "arithmetic": {"arithmetic": _arithmetic},
}
PROTOCOLS = {
    scenario: load_protocol(Path(__file__).with_name("protocols") / f"{name}.yaml")
    for scenario, name in {"reading": "choice", "sequences": "choice", "arithmetic": "arithmetic"}.items()
}


def starter_items() -> list[Item]:
    """Return the items of the starter bank."""
    streams = (_draw(scenario, Random(f"starter/{scenario}"), set(), remember=True) for scenario in _GENERATORS)
    return [item for stream in streams for item in islice(stream, ITEMS_PER_SCENARIO)]


def training_items(scenarios: Collection[str], seed: int) -> Iterator[Item]:
    """Yield items without end, of each scenario in turn, and never a question of the bank."""
    held_out = {item.fields["question"] for item in starter_items()}
    streams = [_draw(scenario, Random(f"training/{scenario}/{seed}"), held_out, False) for scenario in scenarios]
    for items in zip(*streams, strict=True):
        yield from items


def _draw(scenario: str, random: Random, excluded: set[str], remember: bool) -> Iterator[Item]:
    generators = list(_GENERATORS[scenario].items())
    for number in count():
        subscenario, generate = generators[number % len(generators)]
        while (fields := generate(random))["question"] in excluded:
            pass
        if remember:
            excluded.add(fields["question"])
        yield Item(f"{scenario}_{number:03}", scenario, subscenario, fields)
