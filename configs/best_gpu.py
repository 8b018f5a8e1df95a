"""Our recipe for an accelerator: a pretrained backbone, the full ADCT method and combined stimuli.

    adct --config=configs/best_gpu.py

It never draws the gratings of unseen8, nor the test plates. Its settings are not tuned.
"""

from ml_collections import ConfigDict

from adct_jax.config import defaults


def get_config() -> ConfigDict:
    config = defaults()
    config.data.stimuli = "combined"
    config.recipe = "adct"
    config.model.name = "resnet18"
    config.batch_size = 128
    config.epochs = 2
    config.steps_per_epoch = 800
    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 1e-3
    config.optimizer.schedule = "cosine"
    config.optimizer.warmup_steps = 100
    config.extra_suites = "unseen8,sweep"
    return config
