"""What a config must satisfy. All of it is checked before any work starts."""

import math

from ml_collections import ConfigDict

from adct_jax.config.defaults import flatten
from adct_jax.errors import UserError, unknown
from adct_jax.models.registry import BACKBONES
from adct_jax.recipes import RECIPES
from adct_jax.suite_names import SETS

ILLUSION_DATA = ("mnist", "digits")
WIDE_STIMULI = ("wide", "combined")
TFDS_PREFIX = "tfds:"

_DOMAINS = {"paper": 2, "wide": 4, "camouflage": 1, "combined": 4}
_CHOICES = {
    "recipe": tuple(RECIPES),
    "batching": ("mixed", "alternating"),
    "precision": ("auto", "bfloat16", "float32"),
    "platform": ("auto", "cpu", "gpu", "tpu"),
    "model.name": tuple(BACKBONES),
    "data.stimuli": tuple(_DOMAINS),
    "data.interpolation": ("bicubic", "bilinear"),
    "optimizer.name": ("adamw", "sgd", "muon"),
    "optimizer.schedule": ("constant", "cosine"),
}
_POSITIVE = (
    "epochs", "batch_size", "group_size", "da_blocks", "log_every", "checkpoint_minutes",
    "optimizer.learning_rate", "pixmix.beta",
)  # fmt: skip
# Every other number must not be negative.
_RANGES = {
    "seed": (0, 2**31 - 1),
    "image_size": (16, 2048),
    "augmix.severity": (0.1, 10),
    "pixmix.severity": (0.1, 10),
}


def domain_count(config: ConfigDict) -> int:
    """How many domains share each training batch."""
    several = config.data.name in ILLUSION_DATA and RECIPES[config.recipe].gratings
    return _DOMAINS[config.data.stimuli] if several else 1


def extra_suites(config: ConfigDict) -> list[str]:
    return config.extra_suites.replace(",", " ").split()


def validate(config: ConfigDict) -> None:
    """Raises a `UserError` for the first setting that cannot work."""
    for key, value in flatten(config).items():
        if key in _CHOICES and value not in _CHOICES[key]:
            raise unknown(key, value, _CHOICES[key])
        if isinstance(value, int | float):
            _check_number(key, value)
    low, high = config.da_strength
    if not 0 <= low <= high < math.inf:
        raise UserError(f"da_strength must be LOW,HIGH with 0 <= LOW <= HIGH, not {low},{high}.")
    if config.image_size < (smallest := BACKBONES[config.model.name].min_size):
        raise UserError(f"{config.model.name} needs an image_size of {smallest} or more.")
    known = {*SETS, *(name for names in SETS.values() for name in names), "clean"}
    for name in set(extra_suites(config)) - known:
        raise unknown("suite in extra_suites", name, sorted(known))
    _check_data(config)
    _check_batch(config)


def group_size(config: ConfigDict) -> int:
    """A batch smaller than a group is one group."""
    return min(config.group_size, config.batch_size)


def _check_number(key: str, value: float) -> None:
    low, high = _RANGES.get(key, (0, math.inf))
    if not math.isfinite(value):
        raise UserError(f"{key} must be finite, not {value}.")
    if key in _POSITIVE and value <= 0:
        raise UserError(f"{key} must be more than 0, not {value}.")
    if not low <= value <= high:
        wanted = f"from {low} to {high}" if high < math.inf else f"{low} or more"
        raise UserError(f"{key} must be {wanted}, not {value}.")


def _check_data(config: ConfigDict) -> None:
    data, names = config.data, (*ILLUSION_DATA, "cifar10", "folder")
    if data.name not in names and not data.name.startswith(TFDS_PREFIX):
        raise unknown("data.name", data.name, (*names, f"{TFDS_PREFIX}NAME"))
    if data.name == "folder" and not data.dir:
        raise UserError("Name your image folder with --config.data.dir=DIR.")
    if data.name not in ILLUSION_DATA and not RECIPES[config.recipe].gratings:
        raise UserError(f"Recipe {config.recipe} trains on plates of digits. For {data.name}, use erm.")
    if data.stimuli != "paper" and not (data.name in ILLUSION_DATA and RECIPES[config.recipe].gratings):
        raise UserError(
            f"data.stimuli={data.stimuli} needs data.name mnist or digits, and a recipe other than s0."
        )
    if data.ishihara_dir and data.name not in ILLUSION_DATA:
        raise UserError(f"data.ishihara_dir holds plates of digits, which {data.name} does not use.")
    if data.ishihara_dir and data.stimuli in WIDE_STIMULI:
        raise UserError(
            f"data.stimuli={data.stimuli} trains on plates that it renders itself. "
            "Leave data.ishihara_dir unset, or use data.stimuli=paper."
        )
    if data.corrupted_dir and data.name != "cifar10":
        raise UserError(f"data.corrupted_dir holds CIFAR-10-C, which {data.name} does not use.")


def _check_batch(config: ConfigDict) -> None:
    group, domains = group_size(config), domain_count(config)
    if config.batch_size % group:
        raise UserError(f"batch_size ({config.batch_size}) must be a multiple of group_size ({group}).")
    if group % domains:
        raise UserError(
            f"{domains} domains share a group, so batch_size and group_size must be multiples of {domains}."
        )
    groups = config.batch_size // group
    if config.micro_batches and groups % config.micro_batches:
        raise UserError(
            f"micro_batches ({config.micro_batches}) must divide the batch's {groups} groups "
            "(batch_size / group_size). 0 chooses for you."
        )
