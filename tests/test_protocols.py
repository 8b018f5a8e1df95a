import jax
import numpy as np
import pytest

from adct_jax import cluster, protocols
from adct_jax.config import preset
from adct_jax.config.files import updated
from adct_jax.config.validation import domain_count
from adct_jax.data import mnist
from adct_jax.data.source import Dataset, Source
from adct_jax.evaluation import stimuli
from adct_jax.protocols import renders
from adct_jax.protocols.suite import Draw
from adct_jax.suite_names import UNSEEN8
from adct_jax.training.feed import Feed, steps_per_epoch


@pytest.fixture
def full_size(monkeypatch):
    """Blank images with MNIST's numbers of each class."""
    train = [5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949]
    test = [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
    labels = [np.repeat(np.arange(10), counts) for counts in (train, test)]
    sources = [Source.whole(np.zeros((len(each), 28, 28, 1), np.uint8), each) for each in labels]
    data = Dataset(tuple("0123456789"), *sources)
    monkeypatch.setattr(mnist, "load", lambda directory: data)
    return data


def build(name, **changes):
    config = updated(preset(name), {key.replace("__", "."): value for key, value in changes.items()})
    return config, protocols.build(config)


def rows(suites):
    return set(np.concatenate([suite.source.index for suite in suites]).tolist())


def test_the_papers_suites_have_their_sizes(full_size):
    config, protocol = build("adct_r50")
    sizes = [
        {suite.name: len(suite) for suite in role}
        for role in (protocol.train, protocol.validation, protocol.test)
    ]
    assert sizes == [
        {"ishihara": 50_000, "gratings": 55_000},
        {"val_ishihara": 5_000, "val_hor6": 5_000, "val_ver6": 5_000},
        {"ishihara": 6_000, **dict.fromkeys(["hor4", "hor8", "ver4", "ver8", "clean"], 10_000)},
    ]
    for suite, plates, count in (
        (protocol.train[0], (3, 5, 6, 7, 9), 1000),
        (protocol.test[0], (2, 4, 8), 200),
    ):
        pairs, counts = np.unique([suite.variants, suite.source.labels], axis=1, return_counts=True)
        assert set(pairs[0]) == set(plates) and counts.tolist() == [count] * 10 * len(plates)
    assert steps_per_epoch(config, protocol) == 391
    assert [suite.name for suite in build("adct_r50", recipe="s0")[1].train] == ["ishihara"]


@pytest.mark.parametrize("name", ["adct_r50", "best", "zero_shot"])
def test_training_validation_and_test_digits_are_disjoint_and_fixed(full_size, name):
    config, protocol = build(name)
    assert len(protocol.train) == domain_count(config)
    assert not rows(protocol.train) & rows(protocol.validation)
    assert all(
        suite.source.images is full_size.train.images for suite in (*protocol.train, *protocol.validation)
    )
    assert all(suite.source.images is full_size.test.images for suite in (*protocol.test, *protocol.optional))
    assert rows(build(name, seed=1)[1].validation) == rows(protocol.validation)
    other = build(name, data__split_seed=1)[1]
    assert rows(other.validation) != rows(protocol.validation)
    np.testing.assert_array_equal(other.test[0].source.index, protocol.test[0].source.index)


def drawn_by(protocol, monkeypatch, count=3000):
    """What training and validation pass to the two renderers: (spacing, angle) and (plate, held out)."""
    gratings, plates = set(), set()

    def note(found, image, *values):
        jax.debug.callback(lambda *v: found.add(tuple(map(int, v))), *values)
        return image * np.ones(3)

    monkeypatch.setattr(
        renders, "grating", lambda image, spacing, angle, _: note(gratings, image, spacing, angle)
    )
    monkeypatch.setattr(
        renders, "ishihara_plate", lambda _, image, p, held_out: note(plates, image, p, held_out)
    )
    keys = jax.random.split(jax.random.key(0), count)
    for suite in *protocol.train, *protocol.validation:
        variants = suite.variants_at(np.linspace(0, len(suite) - 1, count).astype(int))
        image = np.zeros((28, 28, 1), np.float32)
        jax.jit(lambda draws, s=suite, x=image: jax.lax.map(lambda draw: s.render(x, draw).sum(), draws))(
            Draw(keys, keys, variants)
        ).block_until_ready()
    jax.effects_barrier()
    return gratings, plates


@pytest.mark.parametrize(
    ("name", "changes", "last"),
    [
        ("best", {}, "camouflage"),
        ("best_gpu", {}, "camouflage"),
        ("best", {"data__stimuli": "wide"}, "clean"),
    ],
)
def test_the_wide_recipes_never_draw_what_they_are_tested_on(name, changes, last, monkeypatch):
    config, protocol = build(name, data__name="digits", image_size=16, **changes)
    assert [suite.name for suite in protocol.train] == ["ishihara", "gratings", "gratings", last]
    assert domain_count(config) == 4
    gratings, plates = drawn_by(protocol, monkeypatch)
    listed = {divmod(variant, 180) for variant in protocol.train[1].render.variants}
    assert len(gratings) > 1000 and gratings <= listed
    assert not [(s, angle) for s, angle in listed if s in (12, 16) or abs(angle % 90 - 45) <= 15]
    assert plates == {(plate, 0) for plate in (3, 5, 6, 7, 9)}
    marks = {suite.name: suite.trained_on for suite in protocol.test}
    assert marks["hor4"] and marks["clean"] and not any(marks[name] for name in UNSEEN8)


@pytest.mark.parametrize("name", ["zero_shot", "zero_shot_gpu"])
def test_the_zero_shot_recipes_use_neither_renderer_nor_any_test_figure(name, monkeypatch):
    _, protocol = build(name, data__name="digits", image_size=16)
    assert drawn_by(protocol, monkeypatch, count=20) == (set(), set())
    modules = [
        suite.render.paint.__module__.rpartition(".")[2] for suite in (*protocol.train, *protocol.validation)
    ]
    assert modules == ["camouflage", "drawings", "drawings", "drawings"]
    assert [suite.name for suite in protocol.test if suite.trained_on] == ["clean"]


def test_the_paper_draws_its_four_gratings_and_validates_on_spacing_six(monkeypatch):
    gratings, plates = drawn_by(build("smoke")[1], monkeypatch, count=100)
    assert gratings == {(spacing, angle) for spacing in (4, 6, 8) for angle in (0, 90)}
    assert plates == {(plate, 0) for plate in (3, 5, 6, 7, 9)}


def test_a_test_plate_depends_only_on_its_plate_and_digit():
    suite, mesh = build("smoke")[1].test[0], cluster.all_devices()
    whole = stimuli.fetch(suite, mesh, 32)
    np.testing.assert_array_equal(
        stimuli.fetch(suite.subset(np.array([41, 3, 7])), mesh, 2), whole[[41, 3, 7]]
    )
    assert len(whole) == 50 and suite.render.held_out


def test_a_pass_takes_every_image_once_and_a_batch_depends_only_on_its_step():
    config, protocol = build("smoke", batch_size=400, steps_per_epoch=0)
    count = len(protocol.train[1])
    source = Source.whole(np.arange(count).reshape(-1, 1, 1, 1), np.zeros(count))
    object.__setattr__(protocol.train[1], "source", source)

    def taken(step, micro_batches=1, config=config):
        return (
            Feed(config, protocol, cluster.all_devices(), micro_batches).read(step)[1].images.ravel().tolist()
        )

    assert sorted(row for step in range(count // 200) for row in taken(step)) == list(range(count))
    assert taken(7) == taken(7, micro_batches=5)
    assert taken(0) != taken(count // 200) and taken(0) != taken(0, config=updated(config, {"seed": 1}))
