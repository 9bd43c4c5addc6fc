"""`nox -s workflow`: actionlint, and the nightly workflow's own commands, in order, on a CPU."""

import os
import shutil
import subprocess

import yaml

from maxbatch.environments import conda
from support import PAGES, ROOT

NIGHTLY = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_text())


def test_actionlint(tmp_path):
    conda.install(["actionlint", "shellcheck"], tmp_path / "tools", "actionlint")
    tools = {"PATH": f"{tmp_path}/tools/bin:{os.environ['PATH']}"}
    subprocess.run(["actionlint", *ROOT.glob(".github/workflows/*.yml")], env=tools, check=True)
    subprocess.run(["shellcheck", *ROOT.glob(".ci/*")], env=tools, check=True)


def test_four_nights(work, tmp_path):
    origin, checkout, summary = tmp_path / "origin", tmp_path / "checkout", tmp_path / "summary"
    shutil.copytree(ROOT, checkout, symlinks=True, ignore=shutil.ignore_patterns(".git", ".nox"))
    variables = work.variables | {
        "MATRIX": str(work.folder / "m.yaml"),
        "GITHUB_STEP_SUMMARY": str(summary),
        "UV_CACHE_DIR": str(tmp_path / "uv"),
    }

    def shell(command, **more):
        done = subprocess.run(
            ["bash", "-ec", command], cwd=checkout, env=variables | more, check=False
        )
        return done.returncode

    def night(mib, accept=""):
        """Returns the steps that failed. Each `uses` step is stood in for by what it leaves."""
        environment = f"{{nightly: {{env: {{MIB_PER_SAMPLE: {mib}}}}}}}"
        work.write(
            "m.yaml",
            f"device: cpu\nmemory: 64MiB\nenvironments: {environment}\n"
            "models: {m: {use: m.py}}",
        )
        summary.write_text("")
        failed = {}
        for job, settings in NIGHTLY["jobs"].items():
            if job == "measure":
                assert not shell(
                    f"rm -rf history results/night*; "
                    f"git clone -qb maxbatch-history {origin} history"
                )
            for step in (step for step in settings["steps"] if "run" in step):
                wanted = {"inputs.accept != ''": accept, "failure()": failed}.get(
                    step.get("if"), True
                )
                if wanted and (code := shell(step["run"], WHY=accept)):
                    failed[step.get("name", job)] = code
        return failed

    work.write("m.py", PAGES)
    assert not shell(f"git init -q --bare {origin}; git init -q; git remote add origin {origin}")
    assert night(6) == {}
    assert night(12) == {"Sweep": 1}
    assert "MIB_PER_SAMPLE 6 -> 12 caused the regression" in summary.read_text()
    assert night(12) == {"Sweep": 1}
    assert "Known regressions" in summary.read_text()
    assert night(12, accept="it is worth it") == {}
    kept = subprocess.check_output(
        ["git", "ls-tree", "-r", "maxbatch-history"], cwd=origin, text=True
    )
    assert (kept.count("/results.json"), kept.count("accepted.json")) == (4, 1)
