"""The readers refuse input beyond these sizes. Each limit is checked before the work that it guards."""

from tinyops.errors import InputError

LIMITS = {
    "bytes": 4 * 2**30,
    "models": 100_000,
    "items": 1_000_000,
    "scores": 500_000_000,
    "characters": 10_000_000,
}


def check_limit(subject: object, count: int, unit: str) -> None:
    if count > LIMITS[unit]:
        raise InputError(f"{subject} has {count:,} {unit}, and the limit is {LIMITS[unit]:,}. Use a part of it.")


def check_matrix(subject: object, models: int, items: int) -> None:
    check_limit(subject, models, "models")
    check_limit(subject, items, "items")
    check_limit(subject, models * items, "scores")
