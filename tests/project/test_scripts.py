"""A set-up that went wrong does not spoil the next try."""

import runpy
import shutil
import sys
import venv
from pathlib import Path

import pytest


@pytest.fixture
def install(tmp_path):
    """`scripts/environment.py`'s, in an empty checkout."""
    (tmp_path / "scripts").mkdir()
    script = shutil.copy(Path(__file__).parents[2] / "scripts/environment.py", tmp_path / "scripts")
    return runpy.run_path(script)["install"]


@pytest.mark.parametrize("version", [(3, 9, 18), (3, 14, 0)])
def test_the_wrong_python_makes_no_environment(install, tmp_path, monkeypatch, version):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"Python 3\.10 to 3\.13"):
        patch.setattr(sys, "version_info", version)
        install(".")
    assert not (tmp_path / ".venv").exists()


@pytest.mark.backend("cpu")
def test_an_environment_without_pip_is_finished(install, tmp_path, capfd):
    venv.create(tmp_path / ".venv")
    with pytest.raises(SystemExit):
        install("--editable", "./absent")
    assert "not a valid editable requirement" in capfd.readouterr().err
