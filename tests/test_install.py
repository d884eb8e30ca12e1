import os
import subprocess
import sys

import pytest
from conftest import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_trains_from_its_presets_in_another_folder(source, tmp_path):
    pip, site = [sys.executable, "-m", "pip", "-q"], tmp_path / "site"
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", site, package], check=True)

    def run(*words):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(
            words, cwd=tmp_path, env=environment, check=True, capture_output=True, text=True
        ).stdout

    assert run(sys.executable, "-c", "import madqn; print(madqn.__file__)").startswith(str(site))
    assert "success_rate" in run(
        site / "bin" / "madqn", "train", "--config", "paper/taxi", "--steps", "50"
    )
