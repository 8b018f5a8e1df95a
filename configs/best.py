"""Our recipe for a CPU: gratings, plates and camouflage at 224 px, in about an hour on two cores.

    adct --config=configs/best.py

It never draws the gratings of unseen8, nor the test plates. docs/results.md has its scores.
"""

from ml_collections import ConfigDict

from adct_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.stimuli = "combined"
    config.recipe = "erm"
    config.model.name = "resnet18_coarse"
    config.precision = "float32"
    config.batch_size = 64
    config.group_size = 64
    config.epochs = 2
    config.steps_per_epoch = 1200
    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 1e-3
    config.optimizer.schedule = "cosine"
    config.optimizer.warmup_steps = 100
    config.extra_suites = "unseen8,sweep"
    return config
