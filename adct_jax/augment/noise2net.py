"""DeepAugment as Noise2Net (Hendrycks et al., 2021): a random residual block distorts each image."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from adct_jax import backend
from adct_jax.augment.batching import as_batch
from adct_jax.errors import UserError

WIDTH = 16
EPSILON = 1e-5
Image = Float[Array, "height width channels"]
Plane = Float[Array, "height width"]
Hidden = Float[Array, "height width 16"]


class Block(NamedTuple):
    """A block's random weights. A dilation of 0 stands for a 1 x 1 kernel, which is the centre tap."""

    expand: Float[Array, "4 channels 16"]
    kernels: Float[Array, "3 3 3 16 16"]
    dilations: Int[Array, "3"]
    project: Float[Array, "4 16 channels"]
    epsilon: Float[Array, ""]


def noise2net(
    key: PRNGKeyArray,
    image: Image,
    *,
    strength: tuple[float, float] = (0.3, 0.6),
    blocks: int = 1,
    shapes_key: PRNGKeyArray | None = None,
    dtype: DTypeLike = jnp.float32,
) -> Image:
    """Moves a normalised image by `x + eps * B(x)`, `blocks` times, with `eps` uniform in `strength`.

    Every key gives new weights. Kernel sizes and dilations come from `shapes_key` if there is one:
    sharing it across a `vmap` spares each image the shapes that it did not draw. `dtype` is that of
    the hidden layers. No gradient flows through.
    """
    image = jax.lax.stop_gradient(jnp.asarray(image))
    if image.ndim != 3 or not jnp.issubdtype(image.dtype, jnp.floating):
        raise UserError(
            "Expected one float image of shape [height, width, channels], "
            f"not {image.dtype}{list(image.shape)}. Use jax.vmap for a batch."
        )
    x = image.astype(jnp.float32)

    def move(x: Image, block: Block) -> Image:
        return x + block.epsilon * residual(x, block, dtype)

    for block in draw_blocks(key, shapes_key, blocks, image.shape[-1], strength):
        # A CPU has no fast grouped convolution, so under `vmap` it takes one image at a time.
        x = (jax.custom_batching.sequential_vmap(move) if backend.on_cpu() else move)(x, block)
    return x.astype(image.dtype)


def draw_blocks(
    key: PRNGKeyArray,
    shapes_key: PRNGKeyArray | None,
    count: int,
    channels: int,
    strength: tuple[float, float],
) -> list[Block]:
    """Weights are uniform within 1 / sqrt(fan-in); half of the kernels are 1 x 1."""
    shapes = [(4, channels, WIDTH), (3, 3, 3, WIDTH, WIDTH), (4, WIDTH, channels), (4,)]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    uniform = jax.random.uniform(key, (count, int(ends[-1])), minval=-1.0)
    shared = (
        uniform[:, -3:] if shapes_key is None else jax.random.uniform(shapes_key, (count, 3), minval=-1.0)
    )
    blocks = []
    for row, dilations in zip(uniform, jnp.maximum(jnp.ceil(3 * shared), 0).astype(jnp.int32), strict=True):
        expand, kernels, project, rest = map(jnp.reshape, jnp.split(row, ends[:-1]), shapes)
        kernels /= jnp.sqrt(jnp.where(dilations > 0, 9 * WIDTH, WIDTH)).reshape(3, 1, 1, 1, 1)
        epsilon = strength[0] + (rest[0] + 1) / 2 * (strength[1] - strength[0])
        blocks.append(Block(expand / math.sqrt(channels), kernels, dilations, project / 8, epsilon))
    return blocks


def residual(x: Image, block: Block, dtype: DTypeLike = jnp.float32) -> Image:
    """`B(x)`: four groups of 16 channels, of which three pass through a cascade of convolutions."""
    planes, expand = _whitened(x, block.expand)
    y, groups = jnp.zeros(()), []
    for weights, kernel, dilation in zip(expand[:3], block.kernels, block.dilations, strict=True):
        z = _convolve((y + _group(planes, weights)).astype(dtype), kernel.astype(dtype), dilation)
        y = _standardise(z)
        y = jnp.where(y > 0, y, 0)  # Unlike `relu` it drops NaNs, which `_side_by_side` would spread.
        groups.append(y.astype(dtype))
    sums = _project(groups, block.project[:3].astype(dtype))
    # The last group goes channel by channel, so that it is never stored.
    for weights, row in zip(expand[3].T, block.project[3], strict=True):
        channel = _group(planes, weights[:, None])[..., 0]
        sums = [total + channel * weight for total, weight in zip(sums, row, strict=True)]
    return jnp.stack([_standardise(plane) for plane in sums], -1)


def _whitened(x: Image, weights: Float[Array, "4 channels 16"]) -> tuple[list[Plane], Array]:
    """Centred planes, and weights that give `N(conv1x1(x))` from them. The image's covariance is enough."""
    # A constant image becomes exactly zero, since four normalisations would amplify any rounding.
    planes = [plane - plane[0, 0] for plane in jnp.unstack(x, axis=-1)]
    planes = [plane - plane.mean() for plane in planes]
    covariance = jnp.array([[(p * q).mean() for p in planes] for q in planes])
    variance = jnp.einsum("gio,ij,gjo->go", weights, covariance, weights, precision="highest")
    return planes, weights * jax.lax.rsqrt(jnp.maximum(variance, 0) + EPSILON)[:, None]


def _group(planes: list[Plane], weights: Float[Array, "channels 16"]) -> Hidden:
    return jax.nn.relu(sum(plane[..., None] * row for plane, row in zip(planes, weights, strict=True)))


def _project(groups: list[Hidden], weights: Float[Array, "3 16 channels"]) -> Sequence[Plane]:
    pairs = zip(groups, weights, strict=True)
    if backend.on_cpu():
        return jnp.unstack(sum((y @ w).astype(jnp.float32) for y, w in pairs), axis=-1)
    return jnp.unstack(sum(as_batch(_side_by_side, y, w).astype(jnp.float32) for y, w in pairs))


def _side_by_side(
    y: Float[Array, "n height width 16"], weights: Float[Array, "n 16 channels"]
) -> Float[Array, "n channels height width"]:
    """Eight images share a block-diagonal matrix, so they are read as the grouped convolution left them."""
    (count, height, width, _), channels = y.shape, weights.shape[-1]
    abreast = 1 if jax.export.is_symbolic_dim(count) else math.gcd(count, 8)
    shape = (count // abreast, abreast * WIDTH)
    diagonal = np.eye(abreast, dtype=weights.dtype)[:, None, :, None]
    matrices = (weights.reshape(-1, abreast, WIDTH, 1, channels) * diagonal).reshape(
        *shape, abreast * channels
    )
    pixels = jnp.moveaxis(y, 0, 2).reshape(height * width, *shape)
    return jnp.einsum("pgc,gco->gop", pixels, matrices).reshape(count, channels, height, width)


def _standardise(x: Hidden | Plane) -> Array:
    """Over height and width, in float32."""
    x = x.astype(jnp.float32)
    mean = x.mean((0, 1))
    return (x - mean) * jax.lax.rsqrt(jnp.maximum(jnp.square(x).mean((0, 1)) - jnp.square(mean), 0) + EPSILON)


def _convolve(x: Hidden, kernel: Float[Array, "3 3 16 16"], dilation: Array) -> Hidden:
    return jax.lax.switch(dilation, [functools.partial(_dilated, d) for d in range(4)], x, kernel)


def _dilated(dilation: int, x: Hidden, kernel: Float[Array, "3 3 16 16"]) -> Hidden:
    """Under `vmap` it is a grouped convolution, which cuDNN runs far faster than shifted products."""
    if not dilation and backend.on_cpu():
        return x @ kernel[1, 1]
    return jax.lax.conv_general_dilated(
        x[None],
        kernel if dilation else kernel[1:2, 1:2],
        (1, 1),
        [(dilation, dilation)] * 2,
        rhs_dilation=(dilation or 1,) * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )[0]
