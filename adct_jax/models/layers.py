"""Layers with PyTorch's arithmetic. Parameters are float32; each layer computes in the dtype of its input."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Float, Key

from adct_jax import backend
from adct_jax.models import cpu_forms
from adct_jax.models.cpu_forms import Kernel, Pair
from adct_jax.models.norm import Images, widen


def convolve(x: Images, kernel: Kernel, stride: int, padding: Pair, depthwise: bool) -> Images:
    """Cross-correlation with `padding` zeros on both sides. A depthwise kernel has one input."""
    stem = stride > 1 and x.shape[-1] == 3 and not depthwise
    if backend.on_cpu():
        if depthwise:
            return cpu_forms.depthwise(x, kernel, stride, padding)
        if kernel.shape[:2] == (1, 1) and padding == (0, 0):
            return cpu_forms.pointwise(x, kernel, stride)
        if x.shape[1] * x.shape[2] <= 16 or (stem and len(kernel) <= 2 * stride):
            return cpu_forms.by_patches(x, kernel, stride, padding)
        return cpu_forms.dense(x, kernel, stride, padding)
    if stem:
        return convolve(*_space_to_depth(x, kernel, stride, padding), 1, (0, 0), depthwise)
    if depthwise and stride > 1:  # cuDNN has no fast kernel for the gradient of the strided form.
        return convolve(x, kernel, 1, padding, depthwise)[:, ::stride, ::stride]
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        [(p, p) for p in padding],
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] if depthwise else 1,
    )


def _space_to_depth(x: Images, kernel: Kernel, stride: int, padding: Pair) -> tuple[Images, Kernel]:
    """A stem as an unstrided convolution over blocks of pixels. Three channels leave matrix units idle."""

    def blocks(array: Array) -> Array:
        n, height, width, _ = array.shape
        tiled = array.reshape(n, height // stride, stride, width // stride, -1).swapaxes(2, 3)
        return jnp.pad(lax.collapse(tiled, 3), [(0, 0)] * 3 + [(0, -3 * stride**2 % 8)])

    extra = [-size % stride for size in kernel.shape[:2]]  # Zeros that fill the kernel's last block.
    edges = [
        (pad, pad + more - (length + 2 * pad - size) % stride, 0)
        for length, size, pad, more in zip(x.shape[1:3], kernel.shape[:2], padding, extra, strict=True)
    ]
    x = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)])
    kernel = jnp.pad(jnp.moveaxis(kernel, 3, 0), [(0, 0), *((0, more) for more in extra), (0, 0)])
    return blocks(x), jnp.moveaxis(blocks(kernel), 0, 3)


class Conv(nn.Module):
    """Pads by half the kernel on both sides, or not at all. Flax's `SAME` is lopsided at stride 2."""

    features: int
    size: int | Pair = 1
    stride: int = 1
    padded: bool = True
    depthwise: bool = False
    use_bias: bool = False

    @nn.compact
    def __call__(self, x: Images, kernel_only: bool = False) -> Images:
        tall, wide = (self.size, self.size) if isinstance(self.size, int) else self.size
        shape = (tall, wide, 1 if self.depthwise else x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape, jnp.float32)
        if kernel_only:
            return jnp.asarray(kernel)
        padding = (tall // 2, wide // 2) if self.padded else (0, 0)
        y = convolve(x, jnp.asarray(kernel, x.dtype), self.stride, padding, self.depthwise)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32).astype(x.dtype)
        return y


@jax.custom_jvp
def relu(x: Array) -> Array:
    """Its gradient looks at the output, which the next layer keeps anyway, and not at the input."""
    return lax.optimization_barrier(jnp.maximum(x, 0))  # Or XLA goes back to the input anyway.


relu.defjvps(lambda tangent, y, _: jnp.where(y > 0, tangent, 0))


def global_average(x: Images) -> Float[Array, "rows channels"]:
    """The mean over height and width, in float32."""
    return widen(x).mean(axis=(1, 2))


def uniform_draws(keys: Key[Array, " rows"], count: int) -> Float[Array, "rows count"]:
    """Numbers in [0, 1) that depend on a row's key alone, and so not on the batch that the row is in."""
    return jax.vmap(lambda key: jax.random.uniform(key, (count,), jnp.float32))(keys)


def dropout(x: Array, draws: Array, rate: float) -> Array:
    """Zeroes `x` where `draws`, broadcast to it, is below `rate`, and scales the rest to keep the mean."""
    return (widen(x) * jnp.where(draws < rate, 0, 1 / (1 - rate))).astype(x.dtype)
