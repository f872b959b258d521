"""The tutorial's commands, read from its page and run on three nodes."""

import re
import shlex
from pathlib import Path

import numpy as np

from tests.daemon.tables import table

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"


def test_every_command_of_the_tutorial_runs(sites, tmp_path, monkeypatch):
    machines = {prompt: sites.new(prompt) for prompt in "abc"}
    for seed, prompt in enumerate(machines):
        frame = table(seed).rename(columns={"u": "age", "v": "chol", "y": "disease"})
        frame["smoker"] = np.where(frame.pop("cost") > 3, "yes", "no")
        (tmp_path / prompt).mkdir()
        frame.to_csv(tmp_path / prompt / "patients.csv", index=False)
        frame.drop(columns="disease")[:7].to_csv(tmp_path / prompt / "new-patients.csv", index=False)

    printed = {}
    for prompt, line in re.findall(r"^([abc])\$ p2pnode (.*)$", PAGE.read_text(), re.MULTILINE):
        monkeypatch.chdir(tmp_path / prompt)
        site = machines[prompt]
        stands_for = {
            "HOST:PORT": lambda site=site: f"127.0.0.1:{site.port}",
            "INVITE": lambda: printed["invite"].pop(),
            "JOB": lambda: printed["train"][0][:6],
        }
        command, *words = (stands_for[word]() if word in stands_for else word for word in shlex.split(line))
        if command == "start":
            site.launch(*words).ready()
        else:
            printed.setdefault(command, []).append(site.run(command, *words).strip())

    assert (tmp_path / "a" / "heart.json").read_bytes() == (tmp_path / "b" / "heart.json").read_bytes()
    assert len(printed["predict"][0].splitlines()) == 1 + 7
    assert all(name in printed["verify"][0] for name in ("cleveland", "zurich", "budapest"))
    assert "smoker" in (tmp_path / "a" / "report.html").read_text()
