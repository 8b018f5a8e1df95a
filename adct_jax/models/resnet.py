"""ResNet (He et al., 2016), with the stride on the 3 x 3 convolution as in timm and torchvision."""

from flax import linen as nn
from jaxtyping import Array, Float

from adct_jax.models.layers import Conv, global_average, relu
from adct_jax.models.network import Mode, Network
from adct_jax.models.norm import Images
from adct_jax.models.pooling import halve, max_pool


class Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Images, mode: Mode) -> Images:
        if self.bottleneck:
            convolutions = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        else:
            convolutions = [(self.width, 3, self.stride), (self.width, 3, 1)]
        y = x
        for i, (features, size, stride) in enumerate(convolutions, start=1):
            y = mode.conv_norm(y, Conv(features, size, stride, name=f"conv{i}"), f"bn{i}")
            if i < len(convolutions):
                y = nn.relu(y)
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = mode.conv_norm(x, Conv(y.shape[-1], 1, self.stride, name="downsample.0"), "downsample.1")
        return relu(x + y)


class ResNet(Network):
    depths: tuple[int, ...] = (3, 4, 6, 3)
    bottleneck: bool = True
    coarse: bool = False  # Halves the stem's output again. It sees every pixel at a third of the cost.

    def logits(self, x: Images, mode: Mode) -> Float[Array, "rows classes"]:
        x = mode.norm(Conv(64, 7, 2, name="conv1")(x), "bn1")
        x = nn.relu(max_pool(x, 1, mode.train))  # The two commute, and the pooled image is smaller.
        if self.coarse:
            x = halve(x)
        for stage, depth in enumerate(self.depths):
            for i in range(depth):
                stride = 2 if stage > 0 and i == 0 else 1
                x = Block(64 * 2**stage, stride, self.bottleneck, name=f"layer{stage + 1}.{i}")(x, mode)
        return nn.Dense(self.classes, name="fc")(global_average(x))
