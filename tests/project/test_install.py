"""The package works when it is installed away from the checkout."""

import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import cv2
import numpy as np
import pytest
from array_kinds import assert_same
from PIL import Image
from programs import run_python
from sample_pictures import decode

pytestmark = pytest.mark.backend("cpu")

ROOT = Path(__file__).parents[2]


def from_wheel(source):
    run_python("-m", "build", "--outdir", "dist", cwd=source)  # by way of the source archive
    return next(source.glob("dist/*.whl"))


def from_git(source):
    if not shutil.which("git"):
        pytest.skip("needs Git")
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.com"
    for arguments in ("init --quiet", "add .", "commit -qm All"):
        subprocess.check_call([*git, *arguments.split()], cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("requirement", [from_wheel, from_git])
def test_the_import_and_the_command_work(requirement, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    source, home = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT / "taichi_canny", source / "taichi_canny")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    venv.create(home)
    scripts = Path(sysconfig.get_path("scripts", vars={"base": home}))
    run_python("-m", "pip", "--python", home, "install", requirement(source))
    shutil.rmtree(source, ignore_errors=True)

    print_place = "import taichi_canny; print(taichi_canny.__file__)"
    assert str(home) in subprocess.check_output([scripts / "python", "-c", print_place], text=True)
    photo = ROOT / "docs/images/astronaut.jpg"
    subprocess.check_call([scripts / "taichi-canny", photo, "-o", "edges.png"])
    assert_same(decode(tmp_path / "edges.png"), cv2.Canny(np.asarray(Image.open(photo)), 100, 200))
