"""The package works when it is installed away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import cv2
import numpy as np
import pytest
from array_kinds import assert_same
from PIL import Image
from sample_pictures import decode

pytestmark = pytest.mark.backend("cpu")

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def from_wheel(source):
    run(sys.executable, "-m", "build", "--outdir", "dist", cwd=source)  # by way of the source archive
    return next(source.glob("dist/*.whl"))


def from_git(source):
    if not shutil.which("git"):
        pytest.skip("needs Git")
    run("git", "init", "--quiet", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "All", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("requirement", [from_wheel, from_git])
def test_the_import_and_the_command_work(requirement, tmp_path):
    source, home = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT / "taichi_canny", source / "taichi_canny")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    venv.create(home)
    scripts = Path(sysconfig.get_path("scripts", vars={"base": home}))
    run(sys.executable, "-m", "pip", "--python", home, "install", requirement(source), cwd=tmp_path)
    shutil.rmtree(source, ignore_errors=True)

    assert str(home) in run(scripts / "python", "-c", "import taichi_canny; print(taichi_canny.__file__)", cwd=tmp_path)
    photo = ROOT / "docs/images/astronaut.jpg"
    run(scripts / "taichi-canny", photo, "-o", "edges.png", cwd=tmp_path)
    assert_same(decode(tmp_path / "edges.png"), cv2.Canny(np.asarray(Image.open(photo)), 100, 200))
