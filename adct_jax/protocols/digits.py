"""The illusion protocols on MNIST: the paper's (Section 3), and those with other training stimuli."""

import dataclasses
import functools
import string
from collections.abc import Mapping

import numpy as np
from ml_collections import ConfigDict

from adct_jax import suite_names
from adct_jax.config.validation import WIDE_STIMULI
from adct_jax.data import folders, mnist, splits
from adct_jax.data.source import Source
from adct_jax.errors import UserError
from adct_jax.illusions.camouflage import camouflage
from adct_jax.illusions.drawings import DRAWINGS
from adct_jax.illusions.figures import FIGURES
from adct_jax.illusions.gratings import ORIENTATIONS
from adct_jax.protocols.renders import (
    AnyOf,
    Distorted,
    Grating,
    Painted,
    Plain,
    Plate,
    Recoloured,
    grating_variant,
)
from adct_jax.protocols.suite import Protocol, Render, Suite
from adct_jax.recipes import RECIPES

TRAIN_PLATES = (3, 5, 6, 7, 9)
TEST_PLATES = (2, 4, 8)
GRATINGS = ("hor4", "hor8", "ver4", "ver8")
# The wide family leaves out the spacings of unseen8, and everything within 15 degrees of a diagonal.
WIDE_SPACINGS = (2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 13, 14, 15, 17, 18, 20)
WIDE_TILTS = (*range(-29, 30), *[0] * 8, *(-29, -28, -27, 27, 28, 29) * 3)  # More often upright or extreme.
# Images for each class and plate.
TRAIN_COUNT, VALIDATION_COUNT, TEST_COUNT = 1000, 100, 200
HELD_OUT_DIGITS = 500  # A class, or a tenth of a smaller set.
SWEEP_DIGITS, DRAWN_DIGITS = 200, 1000
TEST_SEED = 2248  # The test plates are the same for every run.


def build(config: ConfigDict) -> Protocol:
    bundled = config.data.name == "digits" and not config.data.dir
    data = mnist.bundled() if bundled else mnist.load(config.data.dir)
    assert data.test is not None
    canvas, seed = Plain(config.image_size, config.data.interpolation), config.data.split_seed
    held = min(HELD_OUT_DIGITS, int(np.bincount(data.train.labels).min()) // 10)
    if not held:
        raise UserError(
            "data.dir has fewer than 10 training images of some digit, which leaves none to validate on."
        )
    digits, held_out = splits.hold_out(data.train, held, seed)
    if config.data.ishihara_dir:
        plates = _published_plates(config.data.ishihara_dir, canvas, seed)
    else:
        plates = _rendered_plates(digits, held_out, data.test, canvas, seed)

    validation = [plates[1], *(_gratings(f"val_{kind}", held_out, canvas) for kind in ("hor6", "ver6"))]
    drawn: tuple[int, ...] = ()  # The kinds of grating that training draws.
    figure = Distorted(canvas)
    camouflaged = Suite("camouflage", digits, Painted(figure, camouflage))
    if config.data.stimuli == "camouflage":
        train = [camouflaged]
        few = held_out.subset(slice(DRAWN_DIGITS))
        validation = [Suite(f"val_{name}", few, Painted(canvas, paint)) for name, paint in DRAWINGS.items()]
    elif config.data.stimuli in WIDE_STIMULI:
        angles = [(axis + tilt) % 180 for axis in (0, 90) for tilt in WIDE_TILTS]
        drawn = tuple(grating_variant(angle, spacing) for angle in angles for spacing in WIDE_SPACINGS)
        gratings = Suite("gratings", digits, AnyOf(Grating(figure, any_phase=True), drawn, per_step=False))
        any_plate = Recoloured(AnyOf(Plate(figure, held_out=False), TRAIN_PLATES, per_step=False))
        rest = camouflaged if config.data.stimuli == "combined" else Suite("clean", digits, figure)
        train = [Suite("ishihara", digits, any_plate), gratings, gratings, rest]
    elif RECIPES[config.recipe].gratings:
        drawn = tuple(map(_variant, GRATINGS))
        train = [
            plates[0],
            Suite("gratings", digits, AnyOf(Grating(canvas), drawn, config.batching == "alternating")),
        ]
    else:
        train = [plates[0]]

    def tested(name: str, source: Source = data.test) -> Suite:
        return dataclasses.replace(_gratings(name, source, canvas), trained_on=_variant(name) in drawn)

    # Camouflage leaves a few digits plain.
    clean = Suite("clean", data.test, canvas, trained_on=config.data.stimuli != "paper")
    few = splits.shuffle(data.test, TEST_SEED).subset(slice(SWEEP_DIGITS))
    return Protocol(
        classes=data.classes,
        train=tuple(train),
        validation=tuple(validation),
        test=(plates[2], *map(tested, GRATINGS), clean),
        optional=(
            *map(tested, suite_names.UNSEEN8),
            *(tested(name, few) for name in suite_names.SWEEP),
            *(Suite(name, data.test, Painted(canvas, paint)) for name, paint in FIGURES.items()),
        ),
        stored_shape=data.test.image_shape,
        provenance={
            "digits": "bundled sample" if bundled else "MNIST",
            "ishihara": "published" if config.data.ishihara_dir else "rendered",
        },
    )


def _variant(name: str) -> int:
    """The grating that a suite's name, such as "hor4", stands for."""
    if name in suite_names.SWEEP:
        return grating_variant(*suite_names.SWEEP[name])
    orientation = name.rstrip(string.digits)
    angle = ORIENTATIONS[orientation.removeprefix(suite_names.VALIDATION_PREFIX)]
    return grating_variant(angle, int(name.removeprefix(orientation)))


def _gratings(name: str, source: Source, canvas: Plain) -> Suite:
    return Suite(name, source, Grating(canvas), _variant(name))


def _rendered_plates(
    train: Source, validation: Source, test: Source, canvas: Plain, seed: int
) -> list[Suite]:
    seen, unseen = Plate(canvas, held_out=False), Plate(canvas, held_out=True)
    return [
        _plates("ishihara", dict.fromkeys(TRAIN_PLATES, train), TRAIN_COUNT, seed, seen),
        _plates("val_ishihara", dict.fromkeys(TRAIN_PLATES, validation), VALIDATION_COUNT, seed, seen),
        _plates("ishihara", dict.fromkeys(TEST_PLATES, test), TEST_COUNT, TEST_SEED, unseen),
    ]


def _published_plates(directory: str, canvas: Plain, seed: int) -> list[Suite]:
    train, validation = {}, {}
    read = functools.partial(folders.published_plates, directory, size=canvas.size, key="data.ishihara_dir")
    for plate, source in read(TRAIN_PLATES, "train").items():
        held = min(VALIDATION_COUNT, max(int(np.bincount(source.labels).min()) // 10, 1))
        train[plate], validation[plate] = splits.hold_out(source, held, (seed, plate))
    test = read(TEST_PLATES, "test")
    return [
        _plates("ishihara", train, TRAIN_COUNT, seed, canvas),
        _plates("val_ishihara", validation, VALIDATION_COUNT, seed, canvas),
        _plates("ishihara", test, TEST_COUNT, TEST_SEED, canvas),
    ]


def _plates(name: str, pools: Mapping[int, Source], count: int, seed: int, render: Render) -> Suite:
    """Each plate draws `count` images a class from its pool, on its own. The pools share their images."""
    drawn = [splits.draw(pool, count, (seed, plate)) for plate, pool in pools.items()]
    labels, index = np.concatenate([s.labels for s in drawn]), np.concatenate([s.index for s in drawn])
    variants = np.repeat(list(pools), [len(source) for source in drawn])
    return Suite(name, Source(drawn[0].images, labels, index), render, variants)
