"""Running a peer library in an environment of its own, installed from PyPI on first use."""

import json
import os
import subprocess
import venv
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
FOLDER = Path(os.environ.get("MADQN_PEERS", HERE / ".peers"))

_TORCH = f"torch=={version('torch').partition('+')[0]}"
PACKAGES = {
    "sb3": [_TORCH, "stable-baselines3", "rl_zoo3"],
    "rejax": ["rejax", "gymnax<1"],
    "rejax-cuda": ["rejax", "gymnax<1", "jax[cuda12]"],
    "solvers": ["quantecon", "mdpsolver", "markovianbandit-pkg"],
    "statisticalrl": ["statisticalRL-environments", "statisticalRL-learners"],
}


def python(peer: str) -> Path:
    """The interpreter of the peer's environment."""
    home = FOLDER / peer
    interpreter, installed = home / "bin" / "python", home / "installed"
    if not installed.exists():
        venv.create(home, with_pip=True)
        subprocess.run([interpreter, "-m", "pip", "install", "-q", *PACKAGES[peer]], check=True)
        installed.touch()
    return interpreter


def run(peer: str, script: str, **arguments):
    """Run a script of `workers/` there. It takes JSON, and prints a line of JSON last."""
    command = [python(peer), HERE / "workers" / script, json.dumps(arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])
