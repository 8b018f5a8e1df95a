"""A whole run, from a config to `results.json`, and the scoring of its checkpoints."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from etils import epath
from flax import serialization
from ml_collections import ConfigDict

from adct_jax import cluster, protocols, rundir
from adct_jax.config import stored
from adct_jax.config.defaults import differences
from adct_jax.config.files import updated
from adct_jax.config.validation import validate
from adct_jax.errors import UserError
from adct_jax.evaluation import results, testing
from adct_jax.evaluation.predictor import Predictor
from adct_jax.models import weights
from adct_jax.protocols.suite import Protocol
from adct_jax.training import briefing, checkpoints, compilation, interruption, selection
from adct_jax.training import workdir as guard
from adct_jax.training.feed import steps_per_epoch, total_steps
from adct_jax.training.log import Log
from adct_jax.training.loop import Loop
from adct_jax.training.state import State, initial_state
from adct_jax.training.step import Step

_FREE_IN_EVALUATION = ("eval_limit", "extra_suites", "data.corruptions")


def prepare(config: ConfigDict) -> Protocol:
    """Fetches and checks the data and the weights, so that a later job needs no network."""
    validate(config)
    protocol = protocols.build(config)
    weights.initial_variables(
        config.model.name, len(protocol.classes), config.model.weights, jax.random.key(0)
    )
    return protocol


def train(config: ConfigDict, workdir: epath.PathLike) -> None:
    """Trains, selects on the validation suites and tests. An unfinished run in `workdir` is resumed."""
    validate(config)
    workdir = rundir.locate(workdir)
    guard.check_settings(workdir, config)
    cluster.start(config.platform)
    mesh = cluster.all_devices()
    compilation.check_devices(config, mesh.size)
    protocol = protocols.build(config)
    fingerprint = protocol.fingerprint()
    guard.check_data(workdir, fingerprint)
    if guard.is_finished(workdir, config):
        cluster.say(results.table(rundir.read_json(workdir / rundir.RESULTS)))
        cluster.say(f"The run in {workdir} is finished, and was left as it is.")
        return

    step = Step.of(config, protocol, mesh)
    # A run that has a checkpoint needs no pretrained weights, and one without them leaves no directory.
    start_from = "none" if checkpoints.steps(workdir) else config.model.weights
    variables = weights.initial_variables(
        config.model.name, len(protocol.classes), start_from, jax.random.key(config.seed)
    )
    with guard.locked(workdir):
        guard.check_settings(workdir, config)  # Another job may have come and gone since.
        state, records = initial_state(variables, step.optimizer), []
        if saved := checkpoints.read_latest(workdir):
            state, records = serialization.from_state_dict(state, saved.state), saved.records
            guard.check_length(workdir, config, saved.step / steps_per_epoch(config, protocol))
            if (best := selection.best_step(selection.validated(records))) in checkpoints.steps(workdir):
                checkpoints.read(workdir, best)  # Damage to it must not show only after all the training.
            cluster.say(f"Resuming from step {saved.step}.")
        guard.begin(workdir, config, fingerprint, int(state.step))
        _train_and_test(config, protocol, workdir, step, state, records)


def _train_and_test(
    config: ConfigDict,
    protocol: Protocol,
    workdir: epath.Path,
    step: Step,
    state: State,
    records: list[rundir.Record],
) -> None:
    done = int(state.step)
    briefing.describe_data(config, protocol)
    briefing.announce(config, step, state, total_steps(config, protocol) - done)
    state = cluster.replicate(step.mesh, state)
    compiled, feed = compilation.compile_step(config, protocol, step, state)
    predictor = Predictor(config, len(protocol.classes), step.mesh)
    with interruption.watch() as poll, contextlib.closing(Log(workdir, records, done)) as log:
        with contextlib.closing(checkpoints.Writer(workdir, done, records)) as writer:
            Loop(config, protocol, workdir, state, predictor, writer, log, poll).run(compiled, feed)
        cluster.barrier("The checkpoints are written.")
        best = checkpoints.read(workdir, selection.best_step(selection.validated(log.records)) or done)
        _test(config, protocol, predictor, best, workdir, poll)


def evaluate(
    workdir: epath.PathLike,
    checkpoint: str = "best",
    suites: Sequence[str] = (),
    output: epath.PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    adapt: bool = False,
) -> None:
    """Scores a checkpoint on `suites`, or on all of them. The run's own results are never replaced."""
    workdir = rundir.locate(workdir)
    trained = stored.read(workdir)
    config = updated(trained, {"platform": "auto", **(overrides or {})})
    if fixed := [key for key in differences(trained, config) if key not in _FREE_IN_EVALUATION]:
        raise UserError(f"{', '.join(fixed)} cannot differ from the run's own when it is evaluated.")
    validate(config)
    cluster.start(config.platform)
    saved = checkpoints.choose(workdir, checkpoint)
    protocol = protocols.build(config)
    guard.check_data(workdir, protocol.fingerprint())
    if suites:
        protocol = dataclasses.replace(protocol, test=protocol.named(suites))
    name = results.directory_name(saved.step, suites, adapt)
    directory = rundir.locate(output) if output else workdir / "evaluations" / name
    if cluster.is_leader():
        results.claim_output(directory)
    predictor = Predictor(config, len(protocol.classes), cluster.all_devices())
    with interruption.watch() as poll:
        _test(config, protocol, predictor, saved, directory, poll, adapt)


def _test(
    config: ConfigDict,
    protocol: Protocol,
    predictor: Predictor,
    saved: checkpoints.Saved,
    directory: epath.Path,
    poll: Callable[[], None],
    adapt: bool = False,
) -> None:
    cluster.say(f"Testing the checkpoint of step {saved.step}.")
    about = {
        "checkpoint": saved.step,
        "epochs": config.epochs,
        "backbone": config.model.name,
        "recipe": config.recipe,
    }
    testing.test(
        predictor, cluster.replicate(predictor.mesh, saved.variables), protocol, directory, about, poll, adapt
    )
