"""How much each row's loss counts in a fit: for balanced classes, and for tags with unknown cells."""

import numpy as np


def loss_weights(truth: np.ndarray, *, balanced: bool) -> np.ndarray | None:
    """Return (rows, 1) weights for classes or (rows, tags) for tags, or None where all rows count alike.

    Balanced weights are scikit-learn's, and each tag is balanced on its own. An unknown cell weighs nothing.
    """
    columns = truth.reshape(len(truth), -1)
    is_known = ~np.isnan(columns)
    if not balanced and is_known.all():
        return None

    weights = is_known.astype(np.float64)
    if balanced:
        for column, known in enumerate(is_known.T):
            _, class_of_row, sizes = np.unique(columns[known, column], return_inverse=True, return_counts=True)
            weights[known, column] = known.sum() / (len(sizes) * sizes[class_of_row])
    return weights
