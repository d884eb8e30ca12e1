"""Turning what is known about each arm into numbers for the prior."""

import numpy as np
import pandas as pd

from madqn.core.errors import InputError
from madqn.io import parsing
from madqn.offline.labels import Labels

MOST_CATEGORIES = 60
_FEW_NUMBERS = 6
"""A column with no more distinct numbers than this is taken as categories."""
_OUTLIER = 3.0


def feature_matrix(features: pd.DataFrame) -> np.ndarray:
    """[arms, columns]: centred and uncorrelated. An empty cell counts as the average."""
    if features.columns.empty:
        return np.zeros((len(features), 0))
    matrix = np.column_stack([_encode(features, name) for name in features.columns])
    variances, directions = np.linalg.eigh(matrix.T @ matrix / len(matrix))
    return matrix @ directions[:, variances > 1e-9]


def _encode(features: pd.DataFrame, name: str) -> np.ndarray:
    codes, labels = Labels.read("value", features[name])
    numeric = pd.Series(labels.names, dtype=parsing.TEXT).str.fullmatch(r"[-+\d.,e ]+")
    if len(labels) > _FEW_NUMBERS and numeric.mean() > 0.9:
        values = parsing.numbers(features, name, allow_missing=True)
        standard = (values - np.nanmean(values)) / (np.nanstd(values) or 1)
        standard = np.nan_to_num(standard).clip(-_OUTLIER, _OUTLIER)
        return standard - standard.mean()
    if len(labels) > MOST_CATEGORIES:
        raise InputError(
            f"The feature {name} has {len(labels):,} different labels. "
            f"Group them into at most {MOST_CATEGORIES}."
        )
    members = codes[:, None] == np.arange(len(labels))
    known = codes[:, None] >= 0
    return 2 * (members - members.sum(0) / max(known.sum(), 1)) * known
