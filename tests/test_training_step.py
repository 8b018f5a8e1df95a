import json
import os
import re
import subprocess
import sys

import jax
import numpy as np
import pytest

from adct_jax import backend, cluster, protocols
from adct_jax.config import preset
from adct_jax.config.files import updated
from adct_jax.models import registry, weights
from adct_jax.recipes import RECIPES
from adct_jax.training import compilation
from adct_jax.training.feed import Feed
from adct_jax.training.state import Optimizer, initial_state
from adct_jax.training.step import Step

# With SGD an update is proportional to the gradient. Adam would blow rounding errors up to a full step.
SGD = {"optimizer.name": "sgd", "optimizer.learning_rate": 0.1}


def build(changes, devices=1):
    config = updated(preset("smoke"), changes)
    protocol = protocols.build(config)
    step = Step.of(config, protocol, jax.sharding.Mesh(np.array(jax.devices()[:devices]), (cluster.AXIS,)))
    variables = weights.initial_variables(config.model.name, 10, "none", jax.random.key(0))
    return config, protocol, step, initial_state(variables, step.optimizer)


def one_step(changes, devices=1):
    """The loss, and how the parameters and the running statistics moved."""
    config, protocol, step, before = build(changes, devices)
    state, seed = cluster.replicate(step.mesh, (before, np.int32(config.seed)))
    compiled, feed = compilation.compile_step(config, protocol, step, state)
    after, loss = compiled(state, feed(0), seed)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(state.params))  # Donated.

    def moved(name):
        pairs = zip(*(jax.tree.leaves(getattr(s, name)) for s in (after, before)), strict=True)
        return np.concatenate([np.ravel(np.asarray(new) - old) for new, old in pairs])

    return np.array([float(loss)]), moved("params"), moved("batch_stats")


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_step_lowers_for_an_accelerator_with_nothing_left_on_the_host(platform):
    with backend.assume(platform):
        config, protocol, step, state = build({"model.name": "resnet18"})
        traced = compilation.jit(step).trace(
            state, Feed(config, protocol, step.mesh, 1).shapes(), np.int32(0)
        )
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert re.search(r"stablehlo\.convolution.*bf16", program)
    assert "callback" not in program and "f64" not in program


def compare_layouts(batching):
    """Relative errors against one device and one micro-batch. It needs a process with eight devices."""
    cluster.start()
    changes = SGD | {"batch_size": 32, "batching": batching}
    reference = one_step(changes | {"micro_batches": 1})
    errors = {}
    for devices, count in (1, 4), (8, 1), (8, 2):
        result = one_step(changes | {"micro_batches": count}, devices)
        pairs = zip(result, reference, strict=True)
        errors[f"{devices}x{count}"] = [float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs]
    print(json.dumps(errors))


@pytest.mark.parametrize("batching", ["mixed", "alternating"])
def test_devices_and_micro_batches_do_not_change_the_step(batching):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, __file__, batching], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "as 4 micro-batches of 24" in done.stdout
    errors = json.loads(done.stdout.splitlines()[-1])
    assert len(errors) == 3
    assert np.max(list(errors.values())) < 1e-3, errors


def test_a_gpu_step_is_exact_unless_it_is_autotuned(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    exact = compilation.options(preset("smoke").autotune)
    assert exact["xla_gpu_exclude_nondeterministic_ops"] and not compilation.options(autotune=True)
    monkeypatch.undo()
    assert jax.jit(lambda x: x + 1, compiler_options=exact)(1) == 2  # XLA refuses an option that it lacks.


def test_a_step_that_does_not_fit_splits_itself_and_says_so(capsys):
    # Large images, or the fixed workspace of a GPU's libraries would be most of the step.
    config, protocol, step, state = build({"batch_size": 64, "recipe": "s1", "image_size": 448})
    state = cluster.replicate(step.mesh, state)
    whole, feed = compilation.compile_step(config, protocol, step, state)
    assert len(feed.read(0)[0].labels) == 1 and not capsys.readouterr().out
    budget = 0.8 * compilation.memory_needed(whole)
    split, feed = compilation.compile_step(
        updated(config, {"memory_gib": budget / 2**30}), protocol, step, state
    )
    assert compilation.memory_needed(split) <= budget
    assert f"as {len(feed.read(0)[0].labels)} micro-batches" in capsys.readouterr().out


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="it is about XLA's CPU backend")
def test_micro_batches_keep_to_the_convolutions_that_a_cpu_runs_fast():
    config, protocol, step, state = build({"recipe": "s1", "micro_batches": 2})
    compiled, _ = compilation.compile_step(config, protocol, step, cluster.replicate(step.mesh, state))
    assert set(re.findall(r"dim_labels=([\w>-]+)", compiled.as_text())) == {"b01f_01io->b01f"}


def views_of(changes, edit=lambda part: part, number=0):
    config, protocol, step, _ = build(changes)
    parts = jax.tree.map(lambda leaf: leaf[0], Feed(config, protocol, step.mesh, 1).read(0))
    return jax.jit(lambda *arguments: step.views(*arguments))(tuple(map(edit, parts)), 0, number)


def test_copies_of_one_image_get_different_views():
    def copies(part):
        return part._replace(images=np.repeat(part.images[:1], 32, 0), variants=part.variants * 0 + 3)

    views = np.asarray(views_of({"batch_size": 64}, copies).images)
    assert len({view.tobytes() for view in views[:, 1:].reshape(128, -1)}) == 128


def test_the_accelerators_form_makes_the_same_views():
    on_cpu = views_of({"precision": "float32"}).images
    with backend.assume("gpu"), jax.default_matmul_precision("highest"):
        other = views_of({"precision": "float32"}).images
    assert np.mean(np.abs(on_cpu - other) > 0.02) < 1e-3


def test_alternating_draws_one_grating_a_step_and_mixed_one_an_image():
    def blank(part):
        return part._replace(images=part.images * 0)

    def kinds(batching):
        gratings = views_of({"recipe": "s1", "batching": batching, "batch_size": 64}, blank).images[1::2]
        return len({np.asarray(image).tobytes() for image in gratings})

    assert (kinds("alternating"), kinds("mixed")) == (1, 4)


@pytest.mark.parametrize(("batching", "isolated"), [("alternating", True), ("mixed", False)])
def test_only_alternating_keeps_each_domain_and_view_out_of_the_others_statistics(batching, isolated):
    _, _, step, state = build({"batching": batching})
    images = np.random.default_rng(0).normal(size=(8, 3, 32, 32, 3)).astype(np.float32)
    changed = images.copy()
    changed[1::2] += 1  # The gratings.
    changed[:, 1:] *= 2  # The augmented views.

    def clean_plates(x):
        logits, _ = step.model.apply(
            state.variables, x.reshape(24, 32, 32, 3), True, step.groups, mutable=True
        )
        return logits[::6]

    assert np.allclose(clean_plates(images), clean_plates(changed), atol=1e-5) == isolated


def test_the_loss_is_cross_entropy_on_the_clean_view_plus_twelve_jsd():
    _, _, step, state = build({"precision": "float32"})
    views = views_of({"precision": "float32"})
    loss, _ = step.loss(state.params, state.batch_stats, views)
    logits, _ = step.model.apply(
        state.variables, views.images.reshape(48, 32, 32, 3), True, step.groups, mutable=True
    )
    p = np.exp(np.asarray(logits, np.float64)).reshape(16, 3, 10)
    p /= p.sum(-1, keepdims=True)
    jsd = (p * np.log(p / p.mean(1, keepdims=True))).sum(-1).mean()
    assert float(loss) == pytest.approx(
        -np.log(p[np.arange(16), 0, views.labels]).mean() + 12 * jsd, rel=1e-4
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [("adamw", [0.895, 0.790525]), ("sgd", [0.945, 0.840775])],  # By hand, as PyTorch defines them.
)
def test_optimisers_match_hand_values(name, expected):
    optimizer, weight, seen = Optimizer(name, 0.1, 0.05, 0, 0).build(), np.float32(1), []
    state = optimizer.init(weight)
    for _ in expected:
        update, state = optimizer.update(np.float32(0.5), state, weight)
        seen.append(weight := weight + update)
    np.testing.assert_allclose(seen, expected, rtol=1e-5)


def assert_takes_a_step(changes):
    loss, params, statistics = one_step(changes)
    assert np.isfinite(loss) and np.isfinite(params).all()
    assert np.mean(params != 0) > 0.9 and np.any(statistics)


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_takes_a_step(recipe):
    assert_takes_a_step({"recipe": recipe})


def test_muon_takes_a_step():
    assert_takes_a_step({"recipe": "s1", "optimizer.name": "muon"})


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("backbone", registry.BACKBONES)
def test_every_backbone_takes_a_step_with_every_recipe(backbone, recipe):
    size = max(32, registry.lookup(backbone).min_size)
    assert_takes_a_step({"recipe": recipe, "model.name": backbone, "image_size": size, "batch_size": 4})


if __name__ == "__main__":
    compare_layouts(sys.argv[1])
