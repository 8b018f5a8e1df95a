"""Runs the examples in the guides as they are written, but for settings that shrink the work."""

import json
import os
import pathlib
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from test_folder_training import TINY, write_pictures

import adct_jax
from adct_jax import main

ROOT = pathlib.Path(__file__).parent.parent


def blocks(guide):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / "docs" / guide).read_text())


def follow(guide, settings=None, skip=(), **names):
    """Runs each command and Python block that mentions none of `skip`, and gives the names they define."""
    extra = [f"--config.{key}={value}" for key, value in (settings or {}).items()]
    for language, text in blocks(guide):
        for step in text.splitlines() if language == "bash" else [text]:
            if any(word in step for word in ("pip install", *skip)):
                continue
            if language == "python":
                exec(step, names)
            elif step.startswith("adct "):
                assert main.run(shlex.split(step)[1:] + (extra if "--config=" in step else [])) == 0, step
            else:
                subprocess.run(shlex.split(step), check=True)
    return names


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_own_images(tmp_path, whole):
    shutil.copytree(write_pictures(tmp_path / "pets", 10) / "blue", "new_pictures")
    Image.open("new_pictures/0.png").save("new_pictures/one.jpg")
    settings = TINY | {"data.corruptions": False}
    if whole:
        pytest.importorskip("timm")
        del settings["recipe"]
        settings |= {"model.name": "resnet18", "model.weights": "none", "batch_size": 4, "steps_per_epoch": 1}
        settings |= {"optimizer.learning_rate": 1e-4}
    names = follow("own-images.md", settings, skip=() if whole else ("timm", "adct study", "adct report"))
    expected = adct_jax.load("runs/pets")("new_pictures/one.jpg")
    assert len(pathlib.Path("answers.csv").read_text().splitlines()) == 12
    answer = names["program"].call(np.asarray(names["picture"])[None])
    np.testing.assert_allclose(answer["probabilities"][0], expected, atol=0.02)
    if whole:
        np.testing.assert_allclose(names["probabilities"][0], expected, atol=0.02)
        assert all(os.path.exists(f"runs/{name}/report.html") for name in ("pets", "compare"))


SMOKE_SUITES = {"data.name": "digits", "image_size": 32, "eval_limit": 50}


def test_own_model_in_any_framework(smoke_run):
    follow("own-model.md", SMOKE_SUITES, skip=["torch"], logits_of=adct_jax.load(smoke_run).logits)
    scored, own = (json.loads((d / "results.json").read_text()) for d in (pathlib.Path("scores"), smoke_run))
    assert scored["aggregates"]["ood5"] == pytest.approx(own["aggregates"]["ood5"], abs=1e-4)
    assert os.path.exists("scores/report.html")


@pytest.mark.slow
def test_own_model_in_pytorch():
    torch = pytest.importorskip("torch")
    pytest.importorskip("torchvision")
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 10))
    follow("own-model.md", SMOKE_SUITES | {"eval_limit": 9}, skip=["logits_of"], model=model)
    scored = json.loads(pathlib.Path("scores/results.json").read_text())
    assert scored["suites"]["hor4"]["count"] == 9
    assert "ood5" in scored["calibrated"]["aggregates"]


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_python(smoke_run, whole):
    shutil.copytree(smoke_run, "runs/smoke")  # The guide's command finds it finished.
    names = follow("python.md", skip=() if whole else ("pretrained(", "def loss", "shard_map"))
    assert names["probabilities"].shape == (5, 10)
    assert names["plate"].shape == (112, 112, 3)
    if whole:
        assert names["losses"][-1] < names["losses"][0]
        assert names["logits"].shape == (1, 1000)


def test_the_sharded_example_keeps_each_image_on_its_device():
    (example,) = [text for _, text in blocks("python.md") if "shard_map" in text]
    check = """
assert [shard.data.shape for shard in views.addressable_shards] == [(2, 16, 16, 3)] * 2
assert len({view.tobytes() for view in jax.device_get(views)}) == 4 and jnp.isfinite(views).all()
"""
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", example + check], env=os.environ | devices, check=True)


def test_every_public_name_is_documented():
    assert [
        name for name in adct_jax.__all__ if f"`{name}(" not in (ROOT / "docs/python.md").read_text()
    ] == []


@pytest.mark.slow
def test_extending(tmp_path, adct):
    """In a copy of the source, which Python finds first because it is in the working directory."""
    for name in "adct_jax", "configs":
        shutil.copytree(ROOT / name, tmp_path / name)
    for language, text in blocks("extending.md"):
        if target := re.match(r"# (adct_jax/\S+)\n", text):
            with open(target[1], "a") as file:
                file.write(f"\n{text}")
            continue
        if language == "bash":
            done = adct(*shlex.split(text)[1:], cwd=tmp_path)
        else:
            done = subprocess.run([sys.executable, "-c", text], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert "'count': 2000" in done.stdout
