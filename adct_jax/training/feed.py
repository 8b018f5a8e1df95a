"""The training batches: which images each step takes, and how they are laid out over devices."""

import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from adct_jax import cluster
from adct_jax.data.loader import Order
from adct_jax.data.source import Source
from adct_jax.protocols.suite import Protocol
from adct_jax.recipes import RECIPES
from adct_jax.training.views import Part

# A part for each domain. Each array is [micro-batches, images, ...], and devices share the second axis.
Batch = tuple[Part, ...]


def steps_per_epoch(config: ConfigDict, protocol: Protocol) -> int:
    return config.steps_per_epoch or -(-len(protocol.train[0]) * len(protocol.train) // config.batch_size)


def total_steps(config: ConfigDict, protocol: Protocol) -> int:
    return config.epochs * steps_per_epoch(config, protocol)


def views_per_step(config: ConfigDict) -> int:
    return config.batch_size * len(RECIPES[config.recipe].views)


class Feed:
    """Place `p` of the global batch belongs to domain `p % domains`, on any hardware."""

    def __init__(self, config: ConfigDict, protocol: Protocol, mesh: Mesh, micro_batches: int) -> None:
        self._protocol, self._mesh, self._batch_size = protocol, mesh, config.batch_size
        self._orders = [Order(len(suite), (config.seed, i)) for i, suite in enumerate(protocol.train)]
        if protocol.mixing_pictures is not None:
            self._picture_order = Order(len(protocol.mixing_pictures), (config.seed, len(self._orders)))
        places = np.arange(config.batch_size, dtype=np.int32).reshape(micro_batches, -1, len(protocol.train))
        self._places = places[:, cluster.own_share(places.shape[1])]

    def read(self, step: int) -> Batch:
        """This process's share of the batch, on the host."""
        return tuple(self._part(step, domain) for domain in range(len(self._orders)))

    def __call__(self, step: int) -> Batch:
        return cluster.assemble(self._mesh, self.read(step), axis=1)

    def shapes(self) -> Batch:
        def whole(share: np.ndarray) -> jax.ShapeDtypeStruct:
            shape = (share.shape[0], share.shape[1] * jax.process_count(), *share.shape[2:])
            return jax.ShapeDtypeStruct(shape, share.dtype, sharding=cluster.sharding(self._mesh, axis=1))

        return jax.tree.map(whole, self.read(0))

    def _part(self, step: int, domain: int) -> Part:
        suite, places = self._protocol.train[domain], self._places[..., domain]
        turns = step * self._batch_size + places.astype(np.int64)
        positions = self._orders[domain].at(turns // len(self._orders))
        pictures = self._protocol.mixing_pictures
        return Part(
            _read(suite.source, positions),
            suite.source.labels[positions].astype(np.int32),
            suite.variants_at(positions),
            np.ascontiguousarray(places),
            None if pictures is None else _read(pictures, self._picture_order.at(turns)),
        )


def _read(source: Source, positions: np.ndarray) -> np.ndarray:
    return source.read(positions.ravel()).reshape(*positions.shape, *source.image_shape)
