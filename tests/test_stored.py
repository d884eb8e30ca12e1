"""Checkpoints of format 1 must open in every release. Never write these files again."""

import json
from pathlib import Path

import pytest

import madqn

FOLDER = Path(__file__).parent / "format-1"
SAVED = json.loads((FOLDER / "saved.json").read_text())


@pytest.mark.parametrize("algo", SAVED)
def test_format_1_opens_whole_and_resumes(algo, tmp_path):
    file = FOLDER / f"{algo}.safetensors"
    run = madqn.load(file)
    q = run.q_values([[0, 0, 0, 0]] if algo == "dqn" else None)
    assert {"q_sum": q.sum(), "value": run.evaluate()["value"][0]} == pytest.approx(
        SAVED[algo], rel=1e-4
    )
    resumed = madqn.train(resume=file, steps=60, out=tmp_path)
    assert resumed.metrics.step.tolist() == [20, 40, 45, 60]
