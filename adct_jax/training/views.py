"""From stored images to the views that the network trains on, on the device."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8
from ml_collections import ConfigDict

from adct_jax import backend
from adct_jax.augment.augmix import augmix
from adct_jax.augment.noise2net import noise2net
from adct_jax.augment.pixmix import pixmix
from adct_jax.models.inputs import normalise
from adct_jax.protocols.renders import stimulus
from adct_jax.protocols.suite import Draw, Protocol, Render
from adct_jax.recipes import RECIPES, Recipe

Anywhere = Any  # A batch is read into NumPy's arrays, and used as JAX's.


class Part(NamedTuple):
    """One domain's share of a batch."""

    images: UInt8[Anywhere, "*n h w c"]
    labels: Int[Anywhere, "*n"]
    variants: Int[Anywhere, "*n"]
    places: Int[Anywhere, "*n"]  # In the global batch.
    pictures: UInt8[Anywhere, "*n rows columns 3"] | None  # For PixMix.


class Views(NamedTuple):
    images: Float[Array, "batch views size size 3"]  # Normalised.
    labels: Int[Array, " batch"]
    keys: PRNGKeyArray  # One a view, for the network's dropout.


def compute_dtype(config: ConfigDict) -> str:
    if config.precision == "auto":
        return "float32" if backend.on_cpu() else "bfloat16"
    return config.precision


@dataclasses.dataclass(frozen=True)
class ViewMaker:
    """Everything but the seed that decides the views."""

    renders: tuple[Render, ...]
    recipe: Recipe
    dtype: str
    augmix_severity: float
    pixmix_severity: float
    pixmix_beta: float
    da_strength: tuple[float, float]
    da_blocks: int

    @classmethod
    def of(cls, config: ConfigDict, protocol: Protocol) -> "ViewMaker":
        return cls(
            tuple(domain.render for domain in protocol.train),
            RECIPES[config.recipe],
            compute_dtype(config),
            config.augmix.severity,
            config.pixmix.severity,
            config.pixmix.beta,
            config.da_strength,
            config.da_blocks,
        )

    def __call__(self, parts: tuple[Part, ...], seed: Array, step: Array) -> Views:
        """The domains take turns along the batch. An image's keys come from (seed, step, place) alone."""
        step_keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), step), 3)
        root, render_key, shapes_key = step_keys
        count, domains = len(self.recipe.views), len(parts)
        rest = jax.tree.map(_interleave, *(part._replace(images=None) for part in parts))
        keys = jax.vmap(lambda place: jax.random.split(jax.random.fold_in(root, place), 1 + 2 * count))(
            rest.places
        )

        def render(domain: int) -> Array:
            draws = Draw(keys[domain::domains, 0], render_key, parts[domain].variants)
            one = functools.partial(stimulus, self.renders[domain])
            return jax.vmap(one, (0, Draw(0, None, 0)))(parts[domain].images, draws)  # type: ignore[arg-type]

        stimuli = _interleave(*map(render, range(domains)))
        views: dict[int, Array] = {}
        # Views with the same augmentations are made together, so that their code is compiled once.
        for augmentations in dict.fromkeys(self.recipe.views):
            slots = [slot for slot, view in enumerate(self.recipe.views) if view == augmentations]
            view = functools.partial(self._view, augmentations, shapes_key)
            made = jax.vmap(jax.vmap(view, (0, None, None)))(
                keys[:, 1 + jnp.array(slots)], stimuli, rest.pictures
            )
            views |= {slot: made[:, i] for i, slot in enumerate(slots)}
        return Views(jnp.stack([views[slot] for slot in range(count)], 1), rest.labels, keys[:, 1 + count :])

    def _view(
        self,
        augmentations: tuple[str, ...],
        shapes_key: PRNGKeyArray,
        key: PRNGKeyArray,
        image: Float[Array, "size size 3"],
        picture: Array,
    ) -> Float[Array, "size size 3"]:
        augmix_key, pixmix_key, noise_key = jax.random.split(key, 3)
        if "augmix" in augmentations:
            image = augmix(augmix_key, image, severity=self.augmix_severity)
        if "pixmix" in augmentations:
            image = pixmix(
                pixmix_key, image, picture / 255, beta=self.pixmix_beta, severity=self.pixmix_severity
            )
        image = normalise(image)
        if "noise2net" in augmentations:
            image = noise2net(
                noise_key,
                image,
                strength=self.da_strength,
                blocks=self.da_blocks,
                shapes_key=shapes_key,
                dtype=self.dtype,
            )
        return image.astype(self.dtype)


def _interleave(*arrays: Array) -> Array:
    return jax.lax.collapse(jnp.stack(arrays, 1), 0, 2)
