"""Code for one image that gets to see the whole batch under `vmap`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def as_batch(function: Callable[..., Array], *arguments: Any) -> Array:
    """Calls a `function` of batches on one example. Any `vmap`s around the call make up its batch."""
    batch = jax.custom_batching.custom_vmap(function)

    @batch.def_vmap
    def merge_axes(size: int, batched: Any, *arguments: Any) -> tuple[Array, bool]:
        def whole(leaf: Array, is_batched: bool) -> Array:
            return leaf if is_batched else jnp.broadcast_to(leaf, (size, *leaf.shape))

        arguments = jax.tree.map(whole, arguments, tuple(batched))
        results = batch(*jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), arguments))
        return results.reshape(*jax.tree.leaves(arguments)[0].shape[:2], *results.shape[1:]), True

    return batch(*jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], arguments))[0]
