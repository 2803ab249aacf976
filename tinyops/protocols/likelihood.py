"""A likelihood protocol scores an item by how probable the model finds each of several given texts."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import StringConstraints

from tinyops.config import Frozen
from tinyops.errors import InputError
from tinyops.templates import Template, render

Fields = Mapping[str, Any]


class Option(NamedTuple):
    """An option is one way to finish an item: the model reads `context`, and `continuation` is scored."""

    label: str
    context: str
    continuation: str
    right: bool
    alone: bool = False
    """Whether it is scored with no prompt at all, as a task's mutual information needs."""


class Likelihood(Frozen):
    """This is the base of the ways of scoring by likelihood. By default the likeliest option is the model's answer."""

    def options(self, prompt: str, fields: Fields) -> list[Option]:
        """Return the texts whose likelihoods are needed for an item."""
        raise NotImplementedError

    def solved(self, prompt: str, fields: Fields) -> tuple[str, str]:
        """Return an item as a few-shot example: its prompt and its right answer."""
        right = next(option for option in self.options(prompt, fields) if option.right)
        return right.context, right.continuation

    def divisor(self, option: Option) -> int:
        """Return what the option's log-likelihood is divided by before the options are compared."""
        return 1

    def _chosen(self, options: Sequence[Option], log_likelihoods: np.ndarray) -> Option:
        with np.errstate(divide="ignore"):  # a task may have an empty choice
            values = log_likelihoods / [self.divisor(option) for option in options]
        return options[int(np.argmax(np.where([option.alone for option in options], -np.inf, values)))]

    def score(self, options: Sequence[Option], log_likelihoods: np.ndarray) -> float:
        return float(self._chosen(options, log_likelihoods).right)

    def outcome(self, options: Sequence[Option], log_likelihoods: np.ndarray) -> dict[str, Any]:
        """Return the fields of an `Answer` that follow from the options' log-likelihoods."""
        right = log_likelihoods[[option.right for option in options]]
        return {
            "score": self.score(options, log_likelihoods),
            "output": self._chosen(options, log_likelihoods).label,
            "right_log_probability": float(np.logaddexp.reduce(right)) if len(right) else None,
        }


class Choice(Likelihood):
    """The text of each choice follows the prompt, and the likeliest is the answer."""

    kind: Literal["choice"]
    choice: Template = "{{ choice }}"
    per_character: bool = False

    def options(self, prompt: str, fields: Fields) -> list[Option]:
        texts = [render(self.choice, {**fields, "choice": choice}) for choice in _choices(fields)]
        right = right_index(fields)
        return [Option(text, prompt, text, index == right) for index, text in enumerate(texts)]

    def divisor(self, option: Option) -> int:
        return len(option.continuation) if self.per_character else 1


class Letter(Likelihood):
    """The prompt lists the choices by letter, and the likeliest letter is the answer."""

    kind: Literal["letter"]

    def options(self, prompt: str, fields: Fields) -> list[Option]:
        right = right_index(fields)
        return [Option(letter, prompt, letter, index == right) for index, letter in enumerate(choice_letters(fields))]


class Cloze(Likelihood):
    """Each choice fills the prompt's blank, and the answer is the one under which the rest is likeliest."""

    kind: Literal["cloze"]
    blank: Annotated[str, StringConstraints(min_length=1)] = "_"

    def options(self, prompt: str, fields: Fields) -> list[Option]:
        start, _, ending = prompt.partition(self.blank)
        if not ending.strip():
            raise InputError(f"its prompt needs a blank ({self.blank}) with text after it")
        choices, right = _choices(fields), right_index(fields)
        return [Option(choice, start + choice, ending.strip(), index == right) for index, choice in enumerate(choices)]


class TrueMass(Likelihood):
    """The score is the true choices' share of the probability of all choices."""

    kind: Literal["true_mass"]
    choices_field: str = "choices"
    labels_field: str = "labels"

    def options(self, prompt: str, fields: Fields) -> list[Option]:
        choices, labels = _choices(fields, self.choices_field), fields.get(self.labels_field)
        if not isinstance(labels, list) or len(labels) != len(choices) or any(x not in (0, 1) for x in labels):
            raise InputError(f"{self.labels_field!r} must be a list with a 0 or 1 for each choice")
        if not any(labels):
            raise InputError(f"{self.labels_field!r} marks no choice as true")
        return [Option(choice, prompt, choice, bool(label)) for choice, label in zip(choices, labels, strict=True)]

    def score(self, options: Sequence[Option], log_likelihoods: np.ndarray) -> float:
        mass = np.exp(log_likelihoods - log_likelihoods.max())
        return min(1.0, float(mass[[option.right for option in options]].sum() / mass.sum()))


def choice_letters(fields: Fields) -> list[str]:
    if (count := len(_choices(fields))) > len(ascii_uppercase):
        raise InputError(f"it has {count} choices, and there are only {len(ascii_uppercase)} letters")
    return list(ascii_uppercase[:count])


def right_index(fields: Fields) -> int:
    """Return the index of the choice that an item's `answer` names, by its position from 0, its text or its letter."""
    choices, answer = _choices(fields), fields.get("answer")
    if type(answer) is int:
        named = {answer} if 0 <= answer < len(choices) else set()
    else:
        text = str(answer).strip()
        named = {
            index
            for index, choice in enumerate(choices)
            if answer is not None and text in (str(index), choice.strip(), ascii_uppercase[index : index + 1])
        }
    if len(named) > 1:
        raise InputError(f"the answer {answer!r} could name several choices; give the position as a JSON number")
    if not named:
        raise InputError(f"the answer {answer!r} names no choice; give its position from 0, its letter or its text")
    return named.pop()


def _choices(fields: Fields, name: str = "choices") -> list[str]:
    choices = fields.get(name)
    if not isinstance(choices, list) or len(choices) < 2:
        raise InputError(f"{name!r} must be a list of at least two choices")
    return [str(choice) for choice in choices]
