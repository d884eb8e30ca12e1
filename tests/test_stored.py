"""Checkpoints of each format must open in every release. Never write these files again."""

import json
from pathlib import Path

import pytest

import madqn

SAVED = {
    f"{file.parent.name}/{name}": figures
    for file in sorted(Path(__file__).parent.glob("format-*/saved.json"))
    for name, figures in json.loads(file.read_text()).items()
}


@pytest.mark.parametrize("name", SAVED)
def test_a_checkpoint_opens_whole_and_resumes(name, tmp_path):
    file = Path(__file__).parent / f"{name}.safetensors"
    own = {"encoder": "torch.nn:Softsign"} if "encoder" in name else {}
    run = madqn.load(file, **own)
    q = run.q_values([[0, 0, 0, 0]] if run.config.env == "CartPole-v1" else None)
    assert {"q_sum": q.sum(), "value": run.evaluate()["value"][0]} == pytest.approx(
        SAVED[name], rel=1e-4
    )
    resumed = madqn.train(resume=file, steps=60, out=tmp_path, **own)
    assert resumed.metrics.step.tolist() == [20, 40, 45, 60]
