"""Reads illusions that it never saw: it trains on camouflage alone, in about an hour on two cores.

    adct --config=configs/zero_shot.py

Neither training nor validation uses a grating, a plate or anything periodic. docs/results.md has its scores.
"""

from ml_collections import ConfigDict

from adct_jax.config import preset


def get_config() -> ConfigDict:
    config = preset("best")
    config.data.stimuli = "camouflage"
    config.steps_per_epoch = 1100
    config.extra_suites = "unseen8,illusions"
    return config
