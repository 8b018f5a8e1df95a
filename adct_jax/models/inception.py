"""Inception-V3 (Szegedy et al., 2016), without the auxiliary head."""

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float

from adct_jax.models import registry
from adct_jax.models.layers import Conv, Pair, global_average
from adct_jax.models.network import Mode, Network
from adct_jax.models.norm import Images, widen
from adct_jax.models.pooling import average_pool, max_pool

Step = tuple[int, int | Pair]  # a convolution's features and kernel size
ROW, COLUMN = (1, 7), (7, 1)


class Unit(nn.Module):
    features: int
    size: int | Pair
    stride: int = 1
    padded: bool = True
    # timm pools before a 1 x 1 convolution. The two commute, and the convolution's output is narrower.
    pooled: bool = False

    @nn.compact
    def __call__(self, x: Images, mode: Mode) -> Images:
        x = Conv(self.features, self.size, self.stride, self.padded, name="conv")(x)
        return nn.relu(mode.norm(average_pool(x) if self.pooled else x, "bn", epsilon=1e-3))


def _branch(x: Images, mode: Mode, name: str, *steps: Step, halve: bool = False) -> Images:
    """Units in a row, numbered if there are several. With `halve`, the last has stride 2 and no padding."""
    for i, (features, size) in enumerate(steps, start=1):
        stride = 2 if halve and i == len(steps) else 1
        x = Unit(features, size, stride, stride == 1, name=f"{name}_{i}" if len(steps) > 1 else name)(x, mode)
    return x


def _fork(x: Images, mode: Mode, name: str) -> list[Images]:
    return [Unit(384, (1, 3), name=f"{name}a")(x, mode), Unit(384, (3, 1), name=f"{name}b")(x, mode)]


class MixedA(nn.Module):
    pool_features: int

    @nn.compact
    def __call__(self, x: Images, mode: Mode) -> list[Images]:
        return [
            _branch(x, mode, "branch1x1", (64, 1)),
            _branch(x, mode, "branch5x5", (48, 1), (64, 5)),
            _branch(x, mode, "branch3x3dbl", (64, 1), (96, 3), (96, 3)),
            Unit(self.pool_features, 1, pooled=True, name="branch_pool")(x, mode),
        ]


class MixedB(nn.Module):
    @nn.compact
    def __call__(self, x: Images, mode: Mode) -> list[Images]:
        return [
            _branch(x, mode, "branch3x3", (384, 3), halve=True),
            _branch(x, mode, "branch3x3dbl", (64, 1), (96, 3), (96, 3), halve=True),
            max_pool(x, 0, mode.train),
        ]


class MixedC(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: Images, mode: Mode) -> list[Images]:
        w = self.width
        return [
            _branch(x, mode, "branch1x1", (192, 1)),
            _branch(x, mode, "branch7x7", (w, 1), (w, ROW), (192, COLUMN)),
            _branch(x, mode, "branch7x7dbl", (w, 1), (w, COLUMN), (w, ROW), (w, COLUMN), (192, ROW)),
            Unit(192, 1, pooled=True, name="branch_pool")(x, mode),
        ]


class MixedD(nn.Module):
    @nn.compact
    def __call__(self, x: Images, mode: Mode) -> list[Images]:
        return [
            _branch(x, mode, "branch3x3", (192, 1), (320, 3), halve=True),
            _branch(x, mode, "branch7x7x3", (192, 1), (192, ROW), (192, COLUMN), (192, 3), halve=True),
            max_pool(x, 0, mode.train),
        ]


class MixedE(nn.Module):
    @nn.compact
    def __call__(self, x: Images, mode: Mode) -> list[Images]:
        return [
            _branch(x, mode, "branch1x1", (320, 1)),
            *_fork(_branch(x, mode, "branch3x3_1", (384, 1)), mode, "branch3x3_2"),
            *_fork(_branch(x, mode, "branch3x3dbl", (448, 1), (384, 3)), mode, "branch3x3dbl_3"),
            Unit(192, 1, pooled=True, name="branch_pool")(x, mode),
        ]


class InceptionV3(Network):
    def logits(self, x: Images, mode: Mode) -> Float[Array, "rows classes"]:
        expected = registry.BACKBONES["inception_v3"]
        gain = np.divide(registry.IMAGENET_STD, expected.std)
        shift = np.subtract(registry.IMAGENET_MEAN, expected.mean) / expected.std
        x = (widen(x) * gain + shift).astype(x.dtype)

        x = Unit(32, 3, 2, padded=False, name="Conv2d_1a_3x3")(x, mode)
        x = Unit(32, 3, padded=False, name="Conv2d_2a_3x3")(x, mode)
        x = max_pool(Unit(64, 3, name="Conv2d_2b_3x3")(x, mode), 0, mode.train)
        x = Unit(80, 1, name="Conv2d_3b_1x1")(x, mode)
        x = max_pool(Unit(192, 3, padded=False, name="Conv2d_4a_3x3")(x, mode), 0, mode.train)
        for block in (
            MixedA(32, name="Mixed_5b"),
            MixedA(64, name="Mixed_5c"),
            MixedA(64, name="Mixed_5d"),
            MixedB(name="Mixed_6a"),
            MixedC(128, name="Mixed_6b"),
            MixedC(160, name="Mixed_6c"),
            MixedC(160, name="Mixed_6d"),
            MixedC(192, name="Mixed_6e"),
            MixedD(name="Mixed_7a"),
            MixedE(name="Mixed_7b"),
            MixedE(name="Mixed_7c"),
        ):
            x = jnp.concatenate(block(x, mode), axis=-1)
        return nn.Dense(self.classes, name="fc")(global_average(x))
