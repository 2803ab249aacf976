"""`Bank.about` holds what is known of a bank besides its items and parameters.

It is a typed dictionary that is stored just as it is, because it is part of the bank's content hash and may hold any
JSON of the user's.
"""

from typing import Required, TypedDict


class RefitErrors(TypedDict):
    """The mean absolute errors, in [0, 1], of a bank and of its refit on the same models."""

    parent: float
    refit: float


class RefitReport(TypedDict, total=False):
    """A refit's comparison with its parent. A version that only has fresh anchors reports `retired` instead."""

    better: Required[bool]
    """Whether the refit should take its parent's place."""
    models: int
    """How many new models it was fitted to."""
    new: RefitErrors
    old: RefitErrors
    retired: int


class About(TypedDict, total=False):
    """The keys that tinyops reads and writes. Any other key is kept as it is."""

    private: bool
    """Whether the items' text must stay out of runs and reports."""
    credit: str
    protocol_match: str
    """How the reference models' protocol differs from the bank's."""
    metric: list[str]
    """The metrics that were read from the reference models' logs."""
    retired: list[str]
    """The ids of items that count in the score, but are anchors only if too few others are left."""
    unknown: list[str]
    """The ids of items whose present text the reference models never saw."""
    reweighted: list[str]
    """The scenarios whose weighting is not the one that they were fitted under."""
    parent: str
    """The digest of the version that this one is a refit of."""
    refit: RefitReport
    checks: str
    """A warning on the cross-validated errors."""
    combines: list[About]
    """The `about` of each part of a combined bank, with its `digest`."""
    digest: str
