"""Scaling of the default regularization with the number of features and training labels.

The defaults were chosen on graphs with few labels and many features. On a linear model, dropout at rate p is
an L2 penalty that grows with the number of labels times the odds p / (1 - p), and so is weight decay on a
mean loss. A fixed prior over the weights therefore requires odds and decay that fall with the label count.
"""

from hetaug_pl.graph import Schema
from hetaug_pl.graph.statistics import REDUNDANT_COLUMN_COUNT

#: With up to this many training nodes per feature column, the defaults are not reduced.
LABELS_PER_COLUMN = 4
#: With at least this many training nodes, the self path is used for any feature dimension.
SELF_PATH_TRAIN_COUNT = 1000


def scale_odds(rate: float, factor: float) -> float:
    """Multiply the odds `rate / (1 - rate)` by `factor`.

    Args:
        rate: A probability.
        factor: The multiplier of the odds.

    Returns:
        The probability that has the scaled odds.
    """
    return rate if factor == 1 or rate == 1 else rate * factor / (1 - rate + rate * factor)


def compute_regularization_factor(schema: Schema) -> float:
    """Compute the multiplier of a default weight decay, and of the odds of a default dropout rate.

    Args:
        schema: The graph's schema.

    Returns:
        A factor in (0, 1], which is 1 if `schema` has no statistics.
    """
    if (statistics := schema.statistics) is None:
        return 1
    # An id with a learned embedding counts as one feature column.
    id_types = schema.id_types if statistics.column_count else schema.node_types
    column_count = statistics.column_count + sum(schema.counts[name] for name in id_types)
    return min(LABELS_PER_COLUMN * column_count / statistics.train_count, 1)


def has_self_path(schema: Schema) -> bool:
    """Return whether semantic attention gets the node's input features as an additional metapath.

    A mean over neighbors attenuates them, which regularizes with few labels and underfits with many.

    Args:
        schema: The graph's schema.

    Returns:
        `True` if there are many training nodes, in total or per feature column.
    """
    if (statistics := schema.statistics) is None:
        return False
    has_few_features = 0 < LABELS_PER_COLUMN * statistics.column_count < statistics.train_count
    return has_few_features or statistics.train_count >= SELF_PATH_TRAIN_COUNT


def compute_dense_dropout_factor(column_count: int) -> float:
    """Compute the additional multiplier of the dropout odds for dense columns that are not redundant.

    Args:
        column_count: The number of dense feature columns.

    Returns:
        A factor of at most 1.
    """
    return min(column_count / REDUNDANT_COLUMN_COUNT, 1)
