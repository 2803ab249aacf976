"""Anchors are the items that a model is asked. The paper's method fixes them in advance, by clustering."""

import warnings
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class AnchorSet:
    """An anchor set is a fixed choice of items, each with the share of the scenario that it stands for."""

    positions: np.ndarray  # (anchors,) among the scenario's items
    weights: np.ndarray  # (anchors,) which sum to 1


def cluster_anchors(points: np.ndarray, weights: np.ndarray, count: int, seed: int) -> AnchorSet:
    """Return the item nearest each centre of a weighted k-means on (items, features), with its cluster's weight."""
    if count >= len(points):
        return AnchorSet(np.arange(len(points)), weights)
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # few distinct items give fewer anchors
        clusters = KMeans(count, n_init=3, random_state=seed).fit(points, sample_weight=weights)
    distance = np.linalg.norm(points - clusters.cluster_centers_[clusters.labels_], axis=1)
    nearest_first = np.argsort(distance, kind="stable")
    used, first = np.unique(clusters.labels_[nearest_first], return_index=True)
    return AnchorSet(nearest_first[first], np.bincount(clusters.labels_, weights)[used])
