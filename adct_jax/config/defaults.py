"""Every setting, with the paper's value as its default. docs/settings.md explains them."""

from typing import Any

from ml_collections import ConfigDict

# These say how or where the work is done, and may change when a run resumes or is evaluated.
# Folders may move, because a fingerprint of the data is compared instead.
FOLDERS = ("data.dir", "data.ishihara_dir", "data.corrupted_dir", "pixmix.dir")
OPERATIONAL = (
    *FOLDERS,
    "platform",
    "autotune",
    "micro_batches",
    "memory_gib",
    "eval_batch_size",
    "loader_threads",
    "log_every",
    "checkpoint_minutes",
    "profile_steps",
)


def defaults() -> ConfigDict:
    """A new config. It is locked, so that a misspelt key is an error."""
    config = ConfigDict(
        {
            "seed": 0,
            "recipe": "adct",
            "batching": "mixed",
            "jsd_weight": 12.0,
            "da_strength": (0.3, 0.6),
            "da_blocks": 1,
            "epochs": 80,
            "steps_per_epoch": 0,
            "batch_size": 256,
            "group_size": 32,
            "image_size": 224,
            "eval_limit": 0,
            "extra_suites": "",
            "precision": "auto",
            "model": {"name": "resnet50", "weights": "auto"},
            "data": {
                "name": "mnist",
                "dir": "",
                "stimuli": "paper",
                "ishihara_dir": "",
                "corrupted_dir": "",
                "corruptions": True,
                "interpolation": "bicubic",
                "flip": True,
                "split_seed": 0,
            },
            "optimizer": {
                "name": "adamw",
                "learning_rate": 1e-3,
                "weight_decay": 0.05,
                "schedule": "constant",
                "warmup_steps": 0,
            },
            "augmix": {"severity": 3.0},
            "pixmix": {"dir": "", "beta": 3.0, "severity": 3.0},
            "platform": "auto",
            "autotune": False,
            "micro_batches": 0,
            "memory_gib": 0.0,
            "eval_batch_size": 0,
            "loader_threads": 0,
            "log_every": 50,
            "checkpoint_minutes": 10.0,
            "profile_steps": 0,
        }
    )
    return config.lock()


def flatten(config: ConfigDict | dict[str, Any]) -> dict[str, Any]:
    """The settings by dotted key. Lists become tuples, so that a config equals its copy read from JSON."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict | dict):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[key] = tuple(value) if isinstance(value, list) else value
    return flat


def differences(first: ConfigDict, second: ConfigDict) -> dict[str, tuple[Any, Any]]:
    """The settings that differ in a way that changes the result."""
    a, b = flatten(first), flatten(second)
    changed = {key: (a[key], b[key]) for key in a if a[key] != b[key]}
    # Giving an optional folder or leaving it out chooses other data. Moving it does not.
    return {
        key: pair
        for key, pair in changed.items()
        if key not in OPERATIONAL or (key in ("data.ishihara_dir", "pixmix.dir") and "" in pair)
    }
