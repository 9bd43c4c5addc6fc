"""`nox -s workflow`: actionlint, and the commands of the action and the nightly, on a CPU."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import yaml

from maxbatch.environments import conda
from support import PAGES, ROOT, Repository, Workspace

NIGHTLY = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_text())


def test_actionlint(tmp_path):
    conda.install(["actionlint", "shellcheck"], tmp_path / "tools", "actionlint")
    tools = {"PATH": f"{tmp_path}/tools/bin:{os.environ['PATH']}"}
    subprocess.run(["actionlint", *ROOT.glob(".github/workflows/*.yml")], env=tools, check=True)
    subprocess.run(["shellcheck", *ROOT.glob(".ci/*")], env=tools, check=True)


def test_the_action_fails_a_pull_request_of_another_repository_and_names_its_commit(work, tmp_path):
    """The checkout is GitHub's: one commit, which merges the branch into main."""
    repository, summary = Repository(work), tmp_path / "summary"
    culprit = repository.branch_that_doubles()
    repository.git("checkout", "-qb", "pull", "main")
    repository.git("merge", "-q", "--no-ff", "-m", "Merge", "feature")
    repository.git("clone", "-q", "--depth=1", work.folder.as_uri(), str(tmp_path / "checkout"))
    *_, sweep, kept, _ = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    given = {"MODEL": "train.py", "ARGUMENTS": "--memory '64 MiB'", "BASE": "main"}
    given |= {"OUT": str(tmp_path / "out")}
    assert given.keys() == sweep["env"].keys()
    given |= {"GITHUB_ACTION_PATH": str(ROOT), "GITHUB_STEP_SUMMARY": str(summary)}
    runner = Workspace(tmp_path / "checkout", work.variables | given)
    runner.run("-ec", sweep["run"], program=["bash"], code=1)
    assert f"The commit: {culprit}" in summary.read_text()
    patterns = kept["with"]["path"].replace("${{ runner.temp }}/${{ inputs.artifact }}", "out")
    uploaded = upload(tmp_path, patterns)
    assert {Path("out/sweep/report.html"), Path("out/bisect/report.html")} <= uploaded.keys()
    assert [file for file in uploaded if ".private" in file.parts] == []
    runner.run("-ec", "git checkout -q HEAD^2~3; " + sweep["run"], program=["bash"])
    runner.run("-ec", "git checkout -q origin/main; " + sweep["run"], program=["bash"], code=2)


def test_a_runner_that_keeps_its_cache_gets_each_new_checkout(work, tmp_path):
    checkout = work.folder / ".maxbatch"
    shutil.copytree(ROOT, checkout, symlinks=True, ignore=shutil.ignore_patterns(".git", ".nox"))
    (sweep,) = (s["run"] for s in NIGHTLY["jobs"]["measure"]["steps"] if s.get("name") == "Sweep")
    check = f"{sweep.partition(' sweep ')[0]} check nightly"
    for file, old, new in (
        ("matrices/nightly.yaml", "tf2.15:", "tf2.15:"),
        ("matrices/nightly.yaml", "tf2.15:", "renamed:"),
        ("harness/maxbatch/cli/check.py", '"Environments"', '"Stacks"'),
    ):
        (checkout / file).write_text((checkout / file).read_text().replace(old, new))
        said = work.run("-ec", check, program=["bash"], UV_CACHE_DIR=str(tmp_path / "uv"))
        assert new.strip('":') in said


def upload(workspace, patterns):
    """What actions/upload-artifact takes, were it told to include hidden files too."""
    found = set()
    for pattern in patterns.split():
        places = workspace.glob(pattern.removeprefix("!"))
        files = {file for place in places for file in (place, *place.rglob("*")) if file.is_file()}
        found = found - files if pattern.startswith("!") else found | files
    return {file.relative_to(workspace): file.read_bytes() for file in found}


def stand_in(step, checkout, artifacts, shell):
    """Leaves what a `uses` step would."""
    action, given = step["uses"].partition("@")[0], step.get("with", {})
    if action == "actions/checkout" and "repository" in given:
        left_out = shutil.ignore_patterns(".git", ".nox", ".*_cache")
        shutil.copytree(ROOT, checkout / given["path"], symlinks=True, ignore=left_out)
    elif action == "actions/checkout" and "ref" in given:
        assert not shell(f"git clone -qb {given['ref']} ../origin {given['path']}")
    elif action == "actions/checkout":  # each job has a new machine
        assert not shell('rm -rf .maxbatch history results/night* "$MAXBATCH_CACHE"')
    elif action == "actions/upload-artifact":
        artifacts[given["name"]] = upload(checkout, given["path"])
    elif action == "actions/download-artifact":
        for file, content in artifacts[given["name"]].items():
            (checkout / file).parent.mkdir(parents=True, exist_ok=True)
            (checkout / file).write_bytes(content)


def test_four_nights_of_another_repository(work, tmp_path):
    origin, checkout, summary = tmp_path / "origin", tmp_path / "checkout", tmp_path / "summary"
    checkout.mkdir()
    artifacts = {}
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
        """Returns the steps that failed."""
        environment = f"{{nightly: {{env: {{MIB_PER_SAMPLE: {mib}}}}}}}"
        work.write(
            "m.yaml",
            f"device: cpu\nmemory: 64MiB\nenvironments: {environment}\n"
            "models: {m: {use: m.py}}",
        )
        summary.write_text("")
        failed = {}
        for job, settings in NIGHTLY["jobs"].items():
            for step in settings["steps"]:
                conditions = {"inputs.accept != ''": accept, "failure()": failed}
                if "uses" in step:
                    stand_in(step, checkout, artifacts, shell)
                elif conditions.get(step.get("if"), True) and (
                    code := shell(step["run"], WHY=accept)
                ):
                    failed[step.get("name", job)] = code
        uploaded = [file for files in artifacts.values() for file in files]
        assert Path("results/night/report.html") in uploaded
        assert [file for file in uploaded if ".private" in file.parts] == []
        return failed

    work.write("m.py", PAGES)
    assert not shell(f"git init -q --bare {origin}; git init -q; git remote add origin {origin}")
    assert night(6) == {}
    assert night(12) == {"Sweep": 1}
    assert "MIB_PER_SAMPLE 6 -> 12 caused the regression" in summary.read_text()
    assert night(12) == {"Sweep": 1}
    assert "Known regressions" in summary.read_text()
    assert night(12, accept="it is worth it") == {}

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=origin, text=True)

    index = json.loads(git("show", "maxbatch-history:baselines.json"))
    _, _, accepted, _ = index["nights"]
    assert index["baselines"] == {"m@nightly": accepted}
    assert set(git("ls-tree", "-r", "--name-only", "maxbatch-history").split()) == {
        *(f"{name}/results.json" for name in index["nights"]),
        *("README.md", "accepted.json", "baselines.json"),
    }
