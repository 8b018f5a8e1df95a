"""Pooling with PyTorch's arithmetic, on shifted slices, since XLA's own pooling has slow gradients."""

import functools
import itertools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from adct_jax.models.norm import Images, widen

# Which tap of each window was the largest, as 4 * row + column.
Winners = Int[Array, "rows height width channels"]


def _pad(x: Array, padding: int, value: float = 0) -> Array:
    return jnp.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)], constant_values=value)


def _taps(x: Images, stride: int) -> list[Images]:
    """The nine pixels of each 3 x 3 window, row by row."""
    rows, height, width, channels = x.shape
    return [
        lax.slice(x, (0, i, j, 0), (rows, height - 2 + i, width - 2 + j, channels), (1, stride, stride, 1))
        for i, j in itertools.product(range(3), repeat=2)
    ]


def max_pool(x: Images, padding: int, train: bool) -> Images:
    """The maximum of 3 x 3 windows at stride 2. Among equals, the first takes the gradient.

    Training gets a faster gradient, which rules out forward-mode differentiation.
    """
    return _max_pool(x, padding, x.shape[1:3]) if train else _largest(x, padding)[0]


def _largest(x: Images, padding: int) -> tuple[Images, Winners]:
    best, *others = _taps(_pad(x, padding, -jnp.inf), 2)
    winners = jnp.zeros(best.shape, jnp.int8)
    for tap, other in enumerate(others, start=1):
        wins = (other > best) | jnp.isnan(other)
        best, winners = jnp.where(wins, other, best), jnp.where(wins, jnp.int8(tap + tap // 3), winners)
    return best, winners


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _max_pool(x: Images, padding: int, sides: tuple[int, int]) -> Images:
    return _largest(x, padding)[0]


def _to_winners(padding: int, sides: tuple[int, int], winners: Winners, dy: Images) -> tuple[Images]:
    """Each 2 x 2 block of the input asks the four windows that reach it, so nothing is scattered."""
    rows, height, width, channels = dy.shape
    winners, dy = _pad(winners, 1), _pad(dy, 1)
    inside = jnp.arange(2, dtype=jnp.int8)
    blocks = jnp.zeros((), dy.dtype)
    for up, left in itertools.product(range(2), repeat=2):
        window = jnp.s_[:, 1 - up : height + 2 - up, None, 1 - left : width + 2 - left, None]
        tap = 4 * (inside + 2 * up)[:, None, None, None] + (inside + 2 * left)[:, None]
        blocks += jnp.where(winners[window] == tap, dy[window], 0)
    dx = blocks.reshape(rows, 2 * height + 2, 2 * width + 2, channels)
    return (dx[:, padding : padding + sides[0], padding : padding + sides[1]],)


_max_pool.defvjp(lambda x, padding, _: lax.optimization_barrier(_largest(x, padding)), _to_winners)


def average_pool(x: Images) -> Images:
    """The mean of the 3 x 3 window around each pixel, counting the zeros outside the image."""
    return (functools.reduce(lax.add, _taps(_pad(widen(x), 1), 1)) / 9).astype(x.dtype)


def halve(x: Images) -> Images:
    """The mean of each 2 x 2 block. An odd last row or column is dropped."""
    rows, height, width, channels = x.shape
    blocks = x[:, : height // 2 * 2, : width // 2 * 2].reshape(rows, height // 2, 2, width // 2, 2, channels)
    return blocks.mean(axis=(2, 4))
