"""Every `bash` and `python` block of the manual runs, in page order, in a scratch folder."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.docs
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    blocks = re.findall(r"^```(bash|python|toml)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    if not blocks:
        pytest.skip("no examples")
    for name in ("examples", "configs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("train.py", "evaluate.py"):
        shutil.copy(ROOT / name, tmp_path)
    script = []
    for language, code in blocks:
        if named := re.match(r"# (\w+\.(?:py|toml))\n", code):  # A block that names its file.
            (tmp_path / named[1]).write_text(code, "utf-8")
        elif language == "python":
            script.append(code)
        elif language == "bash":
            script.append(
                f"import subprocess; subprocess.run(['bash', '-ec', {code!r}], check=True)"
            )
    (tmp_path / "page.py").write_text("\n".join(script), "utf-8")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3_000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
