"""The manual's Slurm script, against a stand-in `sbatch` whose first job ends early."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

SBATCH = """#!/bin/bash
cp "$1" job-$$.sh
timeout 100 bash job-$$.sh >/dev/null 2>&1 &
job=$!
if [ ! -e first ]; then
    touch first
    (timeout 90 bash -c 'until ls runs/*/trials/*; do sleep 0.05; done'; kill $job) &>/dev/null &
fi
echo "Submitted batch job $job"
"""
SWEEP = 'env = "gridworld"\nalgo = "q"\nsteps = 2_000_000\n[grid]\nalpha = [0.1, 0.3, 0.5, 1]\n'
LOCAL = (
    'scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}, '
    'death_timeout=5, worker_extra_args=["--host", "127.0.0.1", "--no-dashboard"], '
)


@pytest.mark.slow
def test_workers_are_replaced_once_their_walltime_has_passed(tmp_path):
    page = (ROOT / "docs/experiments.md").read_text("utf-8")
    script = re.search(r"```text\n(import madqn\n.*?)```", page, re.S)[1]
    script = script.replace("SLURMCluster(", f"SLURMCluster({LOCAL}").replace("cores=16", "cores=1")
    (tmp_path / "script.py").write_text(script.replace("jobs=8", "jobs=1"))
    (tmp_path / "SWEEP.toml").write_text(SWEEP)
    for name, text in (("sbatch", SBATCH), ("scancel", '#!/bin/bash\nkill "$1"\nexit 0')):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    quick = {"PATH": path, "DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT": "1s"}
    subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=os.environ | quick, timeout=90, check=True
    )
    assert len([*tmp_path.glob("job-*.sh")]) > 1 and (tmp_path / "runs/search/best").is_dir()
