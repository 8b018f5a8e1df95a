"""What a run says before its first step."""

import os
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from adct_jax import backend, cluster
from adct_jax.config.defaults import defaults, differences
from adct_jax.config.validation import ILLUSION_DATA
from adct_jax.progress import duration
from adct_jax.protocols.suite import Protocol
from adct_jax.training.feed import views_per_step
from adct_jax.training.state import State
from adct_jax.training.step import Step

# A guess, to tell days from minutes before anything is compiled. The progress bar then measures.
CORE_FLOPS = 8e10
LONG_SECONDS = 2 * 3600
# The paper itself varies these.
_VARIED = ("seed", "recipe", "batching", "model.name", "optimizer.name", "precision", "group_size")
_LISTED_CLASSES = 5


def describe_data(config: ConfigDict, protocol: Protocol) -> None:
    """How a set of photographs was read, so that a wrong layout shows before the training."""
    if config.data.name in ILLUSION_DATA:
        return
    classes = protocol.classes
    listing = ", ".join(map(repr, classes[:_LISTED_CLASSES])) + ", ..." * (len(classes) > _LISTED_CLASSES)
    cluster.say(
        f"{len(classes):,} classes ({listing}): {len(protocol.train[0]):,} training, "
        f"{len(protocol.validation[0]):,} validation and {len(protocol.test[0]):,} test images."
    )


def announce(config: ConfigDict, step: Step, state: State, steps: int) -> None:
    views, device = views_per_step(config), jax.devices()[0]
    cluster.say(
        f"Training {config.model.name} with {config.recipe} on {config.data.name}: "
        f"{steps:,} steps of {views} views, on {step.mesh.size} x {device.device_kind} in {step.views.dtype}."
    )
    changed = {key: now for key, (_, now) in differences(defaults(), config).items() if key not in _VARIED}
    if changed.get("data.name") == "cifar10":
        del changed["data.name"]
    if changed:
        listing = ", ".join(f"{key}={value}" for key, value in changed.items())
        cluster.say(f"This is not the paper's protocol: {listing}.")
    if backend.on_cpu() and config.model.name not in ("tiny", "small"):
        image = jax.ShapeDtypeStruct((1, config.image_size, config.image_size, 3), np.float32)
        with backend.assume("gpu"):  # The plain form is the quicker to trace.
            cost: Any = (
                jax.jit(step.model.apply)
                .lower(jax.eval_shape(lambda: state.variables), image)
                .cost_analysis()
            )
        seconds = 3 * cost["flops"] * views * steps / (CORE_FLOPS * (os.cpu_count() or 1))
        if seconds > LONG_SECONDS:
            cluster.say(
                f"On this CPU it will take roughly {duration(seconds)}. It is meant for a GPU or TPU; "
                "--config=configs/quick.py trains a small model in about five minutes."
            )
