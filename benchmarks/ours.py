"""Our side of throughput.py: the real step fed by the real loader, and then its parts."""

import collections
import functools
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import turns

from adct_jax import backend, cluster, protocols
from adct_jax.augment.augmix import augmix
from adct_jax.augment.noise2net import noise2net
from adct_jax.config import defaults
from adct_jax.config.files import updated
from adct_jax.data.loader import prefetch
from adct_jax.evaluation import stimuli
from adct_jax.evaluation.predictor import classify
from adct_jax.models import registry, weights
from adct_jax.protocols.renders import stimulus
from adct_jax.protocols.suite import Draw, Protocol
from adct_jax.training import compilation
from adct_jax.training.state import initial_state
from adct_jax.training.step import Step


def save_arrays(path: str, protocol: Protocol) -> None:
    """Plates and digits for the peer."""
    plates, digits = (suite.limited(64) for suite in protocol.train)
    np.savez(
        path,
        plates=stimuli.fetch(plates, cluster.all_devices(), 64),
        digits=digits.source.read(np.arange(64)),
    )


def parts(step: Step, state: Any, batch: Any, case: dict) -> dict[str, tuple[Callable, tuple]]:
    """Functions and their arguments. Each takes a step number first, since the cost varies by step."""
    flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), batch)
    found = {"views": (lambda n, flat: step.make_views(flat, n * 0, n), (flat,))}
    if not case["parts"]:
        return found
    views = jax.jit(found["views"][0], compiler_options=compilation.options(case["autotune"]))(0, flat)
    keys = views.keys[:, 1:]

    def render(domain: int, n: jax.Array, part: Any, keys: jax.Array) -> jax.Array:
        def one(image: jax.Array, key: jax.Array, variant: jax.Array) -> jax.Array:
            return stimulus(step.views.renders[domain], image, Draw(key, key, variant))

        return jax.vmap(one)(part.images, keys[::2, 0], part.variants)

    images = jax.numpy.concatenate([jax.jit(render, static_argnums=0)(d, 0, flat[d], keys) for d in (0, 1)])

    def twice(function: Callable, images: jax.Array, keys: jax.Array) -> jax.Array:
        return jax.vmap(jax.vmap(function, (0, None)))(keys, images)

    def noise(n: jax.Array, images: jax.Array, keys: jax.Array) -> jax.Array:
        options = {"shapes_key": jax.random.key(n), "dtype": step.views.dtype}
        return twice(functools.partial(noise2net, **options), images, keys)

    model = registry.create(case["model"], 10)
    gradient = jax.grad(step.loss, has_aux=True)
    return found | {
        "plates": (lambda *arguments: render(0, *arguments), (flat[0], keys)),
        "gratings": (lambda *arguments: render(1, *arguments), (flat[1], keys)),
        "augmix": (lambda n, *arguments: twice(augmix, *arguments), (images, keys)),
        "noise2net": (noise, (images, keys)),
        "model": (lambda n, *arguments: gradient(*arguments), (state.params, state.batch_stats, views)),
        "optimiser": (lambda n, state: step.update(state, state.params, state.tally), (state,)),
        "evaluation": (
            lambda n, *both: classify(model, *both),
            (state.variables, (255 * images).astype("uint8")),
        ),
    }


def main(case: dict) -> None:
    cluster.start()
    settings = {"model.name": case["model"], "image_size": case["size"], "batch_size": case["batch"]}
    settings |= {"autotune": case["autotune"], "data.name": "digits", "loader_threads": case["cores"][0]}
    config = updated(defaults(), settings)
    protocol, mesh = protocols.build(config), cluster.all_devices()
    step = Step.of(config, protocol, mesh)
    variables = weights.initial_variables(case["model"], 10, "none", jax.random.key(0))
    state, seed = cluster.replicate(mesh, (initial_state(variables, step.optimizer), np.int32(0)))
    started = time.perf_counter()
    compiled, feed = compilation.compile_step(config, protocol, step, state)
    turns.report(compile_seconds=time.perf_counter() - started, bytes=compilation.memory_needed(compiled))
    save_arrays(case["arrays"], protocol)
    batch = feed(0)
    pieces = {}
    for name, (function, arguments) in parts(step, state, batch, case).items():
        options = {} if name == "evaluation" else compilation.options(config.autotune)  # As in a run.
        program = jax.jit(function).lower(0, *arguments).compile(options)
        pieces[name] = program, jax.tree.map(jax.numpy.copy, arguments)
    turns.report(device=jax.devices()[0].device_kind, devices=mesh.size, version=jax.__version__)
    turns.wait_for_turn()
    turns.keep_to_cores(case["cores"][0])
    in_flight: collections.deque = collections.deque([None], maxlen=2)

    def train(batch: Any) -> jax.Array:
        nonlocal state
        state, loss = compiled(state, batch, seed)
        in_flight.append(loss)
        jax.block_until_ready(in_flight[backend.on_cpu()])  # As the training loop does.
        return loss

    def timed(call: Callable, seconds: float = case["seconds"]) -> list[float]:
        return turns.time_calls(call, jax.block_until_ready, seconds)

    waits = []

    def next_step() -> jax.Array:
        start = time.perf_counter()
        batch = next(batches)
        waits.append(time.perf_counter() - start)
        return train(batch)

    with prefetch(feed, range(10**6), config.loader_threads) as batches:
        turns.report(ours=timed(next_step), input_wait=float(np.mean(waits[2:])))
    turns.report(input=timed(lambda: feed(1), 0.2))
    for name, (function, arguments) in pieces.items():
        numbers = iter(range(10**6))
        turns.report(
            **{name: timed(lambda f=function, a=arguments, n=numbers: f(next(n), *a), case["seconds"] / 3)}
        )


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
