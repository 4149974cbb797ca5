"""Applying a rule that was defined for one worker's batch to a batch of any size."""

from collections.abc import Callable

import jax

from acdc_jax.core.trees import Rows, take


def in_groups(draw: Callable[[jax.Array], Rows], group: int, size: int, key: jax.Array) -> Rows:
    """Return `size` rows from independent calls of `draw(key)`, which each give `group` rows."""
    groups_key, surplus_key = jax.random.split(key)
    count = -(-size // group)
    rows = jax.vmap(draw)(jax.random.split(groups_key, count))
    rows = jax.tree.map(lambda field: field.reshape(count * group, *field.shape[2:]), rows)
    if size % group == 0:
        return rows
    # A group comes in a meaningful order, so the surplus cannot just be cut from the end.
    kept = jax.random.choice(surplus_key, count * group, (size,), replace=False)
    return take(rows, kept)
