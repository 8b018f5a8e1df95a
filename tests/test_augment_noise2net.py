import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from adct_jax import backend, noise2net
from adct_jax.augment.noise2net import draw_blocks, residual

IMAGE = np.random.default_rng(0).normal(size=(37, 53, 3)).astype(np.float32)
KEYS = jax.random.split(jax.random.key(0), 8)


def by_hand(x, block):
    """The block in float64, layer by layer, with SciPy's correlation."""

    def norm(z):
        return (z - z.mean((0, 1))) / np.sqrt(z.var((0, 1)) + 1e-5)

    def convolve(z, kernel, dilation):
        if not dilation:
            return z @ kernel[1, 1]
        spread = np.zeros((2 * dilation + 1, 2 * dilation + 1, 16, 16))
        spread[::dilation, ::dilation] = kernel
        planes = [
            sum(ndimage.correlate(z[..., i], spread[..., i, o], mode="constant") for i in range(16))
            for o in range(16)
        ]
        return np.stack(planes, -1)

    h = np.split(np.maximum(norm(x.astype(np.float64) @ np.concatenate(block.expand, axis=1)), 0), 4, axis=-1)
    outputs = [0]
    for group, kernel, dilation in zip(h, block.kernels, block.dilations, strict=False):
        outputs.append(np.maximum(norm(convolve(outputs[-1] + group, kernel, dilation)), 0))
    return norm(np.concatenate([*outputs[1:], h[3]], -1) @ np.concatenate(block.project))


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_a_block_matches_a_plain_version(platform):
    (block,) = jax.device_get(draw_blocks(KEYS[0], None, 1, 3, (0.3, 0.6)))
    with backend.assume(platform), jax.default_matmul_precision("highest"):
        ours = jax.jit(lambda x, block: [residual(x, block, dtype) for dtype in (jnp.float32, jnp.bfloat16)])
        for dilations in [0, 1, 2], [3, 3, 0]:
            block = block._replace(dilations=np.array(dilations))
            exact, rounded = ours(IMAGE, block)
            np.testing.assert_allclose(exact, by_hand(IMAGE, block), atol=2e-4)
            assert np.std(rounded - exact) < 0.02


@pytest.mark.parametrize("shape", [(8, 2), (3, 2)])
def test_images_that_share_a_product_on_an_accelerator_keep_apart(shape):
    keys = jax.random.split(KEYS[0], shape)
    images = np.random.default_rng(1).normal(size=(*shape, 9, 11, 3)).astype(np.float32)
    images[0, 1, 4, 4] = np.nan

    def views(platform):
        with backend.assume(platform), jax.default_matmul_precision("highest"):
            view = jax.vmap(jax.vmap(lambda key, x: noise2net(key, x, shapes_key=KEYS[1])))
            return np.asarray(jax.jit(view)(keys, images))

    together = views("gpu")
    assert np.argwhere(np.isnan(together).any(axis=(2, 3, 4))).tolist() == [[0, 1]]
    np.testing.assert_allclose(together, views("cpu"), atol=1e-4)


def test_weights_and_shapes_have_the_published_distributions():
    (blocks,) = jax.vmap(lambda key: draw_blocks(key, None, 1, 3, (0.3, 0.6)))(jax.random.split(KEYS[0], 600))
    blocks = jax.device_get(blocks)
    np.testing.assert_allclose(
        np.bincount(blocks.dilations.ravel()) / 1800, [1 / 2, 1 / 6, 1 / 6, 1 / 6], atol=0.035
    )
    pointwise = blocks.dilations == 0
    fan_ins = {
        3: blocks.expand,
        16: blocks.kernels[pointwise],
        144: blocks.kernels[~pointwise],
        64: blocks.project,
    }
    for fan_in, weights in fan_ins.items():
        np.testing.assert_allclose([weights.min(), weights.max()], [-(fan_in**-0.5), fan_in**-0.5], rtol=1e-3)
    np.testing.assert_allclose(np.percentile(blocks.epsilon, [0, 50, 100]), [0.3, 0.45, 0.6], atol=0.02)


@pytest.mark.parametrize("channels", [1, 3])
def test_it_moves_an_image_by_epsilon_and_leaves_a_constant_one_alone(channels):
    image = IMAGE[..., :channels]
    images = np.stack([image] * 6 + [np.full_like(image, -2.1179), np.zeros_like(image)])
    moved = np.asarray(jax.jit(jax.vmap(lambda key, x: noise2net(key, x, strength=(0.4, 0.4))))(KEYS, images))
    np.testing.assert_allclose(np.sqrt(np.mean((moved[:6] - image) ** 2, axis=(1, 2))), 0.4, rtol=5e-3)
    assert len({view.tobytes() for view in moved[:6]}) == 6
    np.testing.assert_array_equal(moved[6:], images[6:])


def test_each_block_adds_its_own_distortion_and_no_gradient_flows():
    def moved(x):
        return jnp.mean((noise2net(KEYS[0], x, strength=(0.3, 0.3), blocks=3) - IMAGE) ** 2)

    square, gradient = jax.jit(jax.value_and_grad(moved))(IMAGE)
    assert 1.5 * 0.3**2 < square < 6 * 0.3**2
    assert not np.any(gradient)
