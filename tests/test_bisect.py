"""Bisections over tiny real wheels and a real git repository."""

import re
import shlex
import signal
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maxbatch.culprit.halving import find_boundary, smallest_set
from support import HERE, NOX, ROOT, wait_for

MODEL = """
import os
import {0}

def build(batch):
    with open("log", "a") as log:
        print(os.environ["PATH"].split(":")[0], batch, file=log)
    return lambda: b"x" * int(batch * {0}.MIB * 2**20)
"""
# Builds a wheel with no other package's help.
BACKEND = """
from tiny_index import make_wheel

def build_wheel(folder, config_settings=None, metadata_directory=None):
    name, content = make_wheel("lib", "0.0.1", open("lib.py").read())
    open(folder + "/" + name, "wb").write(content)
    return name
"""
SUBJECT = "Keep <b>twice</b> as much"


def matrix(work, environments, module="lib"):
    work.write("m.py", MODEL.format(module))
    top = "device: cpu\nmemory: 48MiB\nresolution: 1"
    work.write("m.yaml", f"{top}\nenvironments: {environments}\nmodels: {{m: {{use: m.py}}}}")


def publish(index, sources, name="lib"):
    for minor, source in enumerate(sources):
        text = f"MIB = {source}" if isinstance(source, int) else source
        index.publish(name, f"1.{minor}.0", f"2024-01-{minor + 1:02}", text)


def bisect(work, *arguments, code=0):
    work.output = work.run(
        "bisect", "m.yaml", "--model", "m", "--out", "out", *arguments, code=code
    )
    return work.results()


def releases(work, old, new, *more, package="lib", code=0):
    matrix(work, "{e: {}}", package)
    return bisect(
        work, "--env", "e", "--package", package, "--from", old, "--to", new, *more, code=code
    )


def changes(results):
    return [
        [(c["name"], c["before"], c["after"]) for c in each["changes"]]
        for each in results["culprits"]
    ]


def published(work):
    return "".join(file.read_text() for file in (work.folder / "out").iterdir() if file.is_file())


def cached(work):
    return list(work.folder.parent.glob("the cache/environments/*"))


@given(st.integers(2, 300), st.data())
def test_a_boundary_holds_the_change_and_nothing_that_could_be_told(count, data):
    first = data.draw(st.integers(1, count - 1))
    broken, asked = data.draw(st.sets(st.integers(0, count), max_size=20)), []

    def ask(position, *_):
        asked.append(position)
        return None if position in broken else position >= first

    before, after = find_boundary(count, ask, gallop=data.draw(st.booleans()))
    assert before < first <= after
    assert set(range(before + 1, after)) <= broken
    assert len(set(asked)) == len(asked) <= 3 * count.bit_length() + len(broken)


@given(st.integers(1, 40), st.data())
def test_the_smallest_set_is_the_one_that_was_planted(count, data):
    planted = data.draw(st.sets(st.integers(0, count - 1), min_size=1, max_size=3))
    assert smallest_set(count, lambda chosen, _: planted <= set(chosen)) == sorted(planted)


def test_a_release_is_found_by_one_trial_a_version_and_little_is_left(work, index):
    publish(index, [5] * 5 + [10] * 4)
    index.publish("lib", "1.4.1", "2024-01-05", "MIB = 10", yanked=True)
    index.publish("lib", "1.5.0rc1", "2024-01-05", "MIB = 10")
    results = releases(work, "1.0", "1.8.0")
    assert changes(results) == [[("lib", "1.4.0", "1.5.0")]]
    assert (results["culprits"][0]["direction"], results["culprits"][0]["skipped"]) == (
        "regression",
        [],
    )
    assert [trial["purpose"] for trial in results.cell("m@lib 1.6.0")["trials"]] == ["profile"]
    assert work.output.index("lib 1.6.0: building") < work.output.index("trying 1.6.0")
    assert (len(results["environments"]), len(cached(work))) == (5, 1)
    assert "about 3 steps left" in work.output
    assert 'class="timeline"' in work.report()
    assert "**Bisected:** lib 1.4.0 -> 1.5.0" in (work.folder / "out/issue.md").read_text()
    trials = (work.folder / "log").read_text()
    assert changes(releases(work, "1.0", "1.8.0")) == changes(results)
    assert (work.folder / "log").read_text() == trials
    assert changes(releases(work, "1.0", "1.8.0", "--pre")) == [[("lib", "1.4.0", "1.5.0rc1")]]


def test_a_broken_version_is_skipped_and_never_blamed(work, index):
    publish(index, [10, 10, "raise ImportError('broken')"])
    index.publish("lib", "1.3.0", "2024-01-04", "MIB = 5", tag="cp27-none-win32")
    index.publish("lib", "1.4.0", "2024-01-05", "MIB = 5")
    (culprit,) = (results := releases(work, "1.0.0", "1.4.0"))["culprits"]
    assert changes(results) == [[("lib", "1.1.0", "1.4.0")]]
    assert (culprit["direction"], culprit["skipped"]) == ("improvement", ["1.2.0", "1.3.0"])


@pytest.mark.slow
def test_two_separate_steps_are_both_found(work, index):
    publish(index, [3, 3, 5, 5, 10, 10])
    results = releases(work, "1.0.0", "1.5.0")
    assert changes(results) == [[("lib", "1.1.0", "1.2.0")], [("lib", "1.3.0", "1.4.0")]]
    assert sum(each["share"] for each in results["culprits"]) == pytest.approx(1, abs=0.1)
    assert "only part of the whole" in work.output


def test_ends_that_do_not_differ(work, index):
    publish(index, [5, 10, 5])
    assert releases(work, "1.0.0", "1.2.0", code=2)["culprits"] == []
    assert "The ends do not differ" in work.output
    assert "lists no lib 1.9.0" in work.run(
        *shlex.split("bisect m.yaml --model m --env e --package lib --from 1.0.0 --to 1.9.0"),
        code=2,
    )


@pytest.mark.slow
def test_nightlies_narrow_it_further(work, index):
    publish(index, [5, 10], "keras")
    for day in range(1, 6):
        index.publish(
            "keras_nightly",
            f"1.1.0.dev2024010{day}03",
            "2024-01-02",
            f"MIB = {5 if day < 4 else 10}",
        )
    (culprit,) = releases(work, "1.0.0", "1.1.0", "--nightlies", package="keras")["culprits"]
    window = culprit["nightly"]
    assert (window["before"], window["after"]) == ("1.1.0.dev2024010303", "1.1.0.dev2024010403")
    assert window["link"].endswith("keras/commits/master?since=2024-01-02&until=2024-01-04")


@pytest.mark.parametrize(
    ("ends", "with_source"),
    [pytest.param("tags", False, marks=pytest.mark.slow), ("commits", True)],
)
def test_a_planted_commit(work, index, ends, with_source):
    def git(*arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.org"
        return subprocess.check_output(
            ["git", *identity, *arguments], cwd=work.folder / "repo", text=True
        )

    publish(index, [5, 10])
    work.write("repo/backend.py", BACKEND)
    work.write("repo/tiny_index.py", (ROOT / "tests/tiny_index.py").read_text())
    work.write(
        "repo/pyproject.toml",
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
    )
    git("init", "-q")
    commits = []
    for number, mib in enumerate([5, 5, 10, 10]):
        work.write("repo/lib.py", f"MIB = {mib}  # {number}")
        git("add", ".")
        git("commit", "-qm", SUBJECT if number == 2 else "Tidy")
        commits.append(git("rev-parse", "HEAD").strip())
    git("tag", "v1.0.0", commits[0])
    git("tag", "v1.1.0", commits[3])
    typed = ("1.0.0", "1.1.0") if ends == "tags" else (commits[3][:8], commits[0])
    work.variables |= {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{work.folder}/repo.insteadOf",
        "GIT_CONFIG_VALUE_0": (url := "https://github.com/our-team/hush"),
        "GIT_ALLOW_PROTOCOL": "file",
    }
    results = releases(work, *typed, "--git", url, *["--with-source"] * with_source)
    (culprit,) = results["culprits"]
    assert culprit["commit"] == commits[2]
    assert f"{commits[2][:12]}: {SUBJECT}" in work.output
    if with_source:
        assert (culprit["subject"], culprit["link"]) == (SUBJECT, f"{url}/commit/{commits[2]}")
        assert "Keep &lt;b&gt;twice" in work.report()
    else:
        assert not re.search("twice|hush|our-team|the.{1,3}cache", published(work))
    assert git("status", "--porcelain") + git("rev-parse", "HEAD") == f"{commits[3]}\n"


def test_of_several_differences_one_is_the_culprit(work, index):
    publish(index, [5, 5, 10, 10])
    publish(index, ["", ""], "aside")
    matrix(
        work,
        "{old: {packages: {lib: 1.0.0, aside: 1.0.0}}, "
        "new: {packages: {lib: 1.3.0, aside: 1.1.0}, env: {A: 1}}}",
    )
    index.caching = "max-age=365000000, immutable"  # as PyPI's wheels are
    work.run("sweep", "m.yaml", "--out", "swept")
    had, index.downloads = set(index.downloads), []
    results, swept = bisect(work, "--from", "swept:old", "--to", "swept:new"), work.results("swept")
    assert changes(results) == [[("lib", "1.1.0", "1.2.0")]]
    assert results["culprits"][0]["moved"] == []
    assert [results.cell(end)["trials"] for end in ("m@old", "m@new")] == [
        cell["trials"] for cell in swept["cells"]
    ]
    # It was never imported.
    moved = [
        name for name, x in results["environments"].items() if x["packages"]["aside"] > "1.0.0"
    ]
    assert moved == ["new"]
    assert not had & set(index.downloads)
    # This index has no way to give a wheel's requirements alone, so resolving fetches it too.
    assert max(map(index.downloads.count, index.downloads)) <= 2


def test_packages_that_cannot_be_separated_move_together(work, index):
    for minor, mib in enumerate([5, 10]):
        index.publish(
            "lib", f"1.{minor}.0", "2024-01-01", "from core import MIB", [f"core==1.{minor}.0"]
        )
        index.publish("core", f"1.{minor}.0", "2024-01-01", f"MIB = {mib}")
    matrix(work, "{old: {packages: {lib: 1.0.0}}, new: {packages: {lib: 1.1.0}}}")
    results = bisect(work, "--from", "old", "--to", "new")
    assert changes(results) == [[("core", "1.0.0", "1.1.0"), ("lib", "1.0.0", "1.1.0")]]
    assert "cannot be separated" in work.output


def test_a_follower_is_parted_from_the_release_that_forced_it(work, index):
    for minor, mib in enumerate([5, 5, 10, 10]):
        version, day = f"1.{minor}.0", f"2024-0{minor + 1}-01"
        index.publish("core", version, day, f"MIB = {mib}")
        index.publish("lib", version, day, "from core import MIB", [f"core>={version}"])
    assert changes(releases(work, "1.0.0", "1.3.0")) == [[("core", "1.1.0", "1.2.0")]]


def test_a_variable_is_found_and_an_interrupted_bisection_resumes(work):
    work.write("lib.py", "import os\nMIB = int(os.environ.get('MIB', 5))")
    matrix(work, f"{{old: {{{HERE}}}, new: {{{HERE}, env: {{A: 1, MIB: 10, Z: 1}}}}}}")
    log, arguments = work.write("log", ""), ("--from", "old", "--to", "new")
    with work.start("bisect", "m.yaml", "--model", "m", "--out", "out", *arguments) as process:
        wait_for(lambda: len(log.read_text().splitlines()) >= 5)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130
    stopped = work.results().cell("m@old")["trials"]
    results = bisect(work, *arguments)
    assert changes(results) == [[("MIB", None, "10")]]
    assert stopped
    assert results.cell("m@old")["trials"][: len(stopped)] == stopped
    assert "def build" not in published(work)
    assert "--with-source" in work.report()
    results = bisect(work, *arguments, "--with-source")
    assert [each["confirmed"] for each in results["scripts"]] == [True]
    (script,) = work.folder.glob("out/repro-*.py")
    assert "def build" in script.read_text()
    assert script.name in work.output


@pytest.mark.parametrize(
    ("metric", "step", "variables"),
    [
        ("leak", "kept.append(b'x' * (COST - 1) * 2**15)", "{A: 1, COST: 4}"),
        # To show that a bystander takes the same time is slow, so tests/long does that.
        pytest.param("time", "time.sleep(COST / 500)", "{COST: 4}", marks=pytest.mark.slow),
    ],
    ids=["leak", "time"],
)
def test_other_metrics_are_bisected_too(work, metric, step, variables):
    work.write(
        "m.py",
        f"""
        import os, time
        COST, kept = int(os.environ.get("COST", 1)), []

        def build(batch):
            return lambda: {step}
        """,
    )
    work.write(
        "m.yaml",
        f"""
        device: cpu
        memory: 256MiB
        environments: {{old: {{{HERE}}}, new: {{{HERE}, env: {variables}}}}}
        models: {{m: {{use: m.py, params: {{batch: 1}}, duration: 0.3}}}}
        """,
    )
    results = bisect(work, "--from", "old", "--to", "new", "--metric", metric)
    assert changes(results) == [[("COST", None, "4")]]
    assert list(results.verdicts(metric).values()) == ["regression"]
    assert re.search(rf"caused the regression in the (step )?{metric} of m", work.output)


@pytest.mark.parametrize("metric", [pytest.param("max", marks=pytest.mark.slow), "need"])
def test_a_loss_that_leaves_the_batch_the_same_is_bisected(work, index, metric):
    publish(index, [13, 13, 15, 15])
    matrix(work, "{old: {packages: {lib: 1.0.0}}, new: {packages: {lib: 1.3.0}}}")
    results = bisect(work, "--from", "old", "--to", "new", "--metric", metric)
    assert changes(results) == [[("lib", "1.1.0", "1.2.0")]]
    assert "caused the regression in the memory need of m (+" in work.output
    assert results["culprits"][0]["change"] == pytest.approx(15 / 13 - 1, abs=0.015)


def test_the_rest_is_held_unless_it_has_to_move(work, index):
    for version, day in [("1.0.0", "2023-01-01"), ("2.0.0", "2024-01-02"), ("3.0.0", "2024-06-01")]:
        index.publish("held", version, day)
        index.publish("forced", version, day)
    index.publish("lib", "1.0.0", "2023-01-01", "MIB = 5", ["held", "forced"])
    index.publish("lib", "1.1.0", "2024-01-01", "MIB = 10", ["held", "forced>1"])
    (culprit,) = releases(work, "1.0.0", "1.1.0")["culprits"]
    assert [(c["name"], c["before"], c["after"]) for c in culprit["moved"]] == [
        ("forced", "1.0.0", "2.0.0")
    ]


@pytest.mark.slow
def test_a_step_the_other_way_is_told_after_the_one_that_explains_the_ends(work, index):
    publish(index, [7, 14, 4])
    results = releases(work, "1.0.0", "1.2.0")
    assert changes(results) == [[("lib", "1.1.0", "1.2.0")], [("lib", "1.0.0", "1.1.0")]]
    assert [each["direction"] for each in results["culprits"]] == ["improvement", "regression"]


def test_nox_prints_no_log_of_a_library_and_so_no_login_of_an_index(work, index):
    index.login = "robot:opensesame"
    publish(index, [5, 5, 11])
    matrix(work, "{e: {}}")
    url = index.url.replace("://", f"://{index.login}@")
    question = "m.yaml", "--model=m", "--env=e", "--package=lib", "--from=1.0.0", "--to=1.2.0"
    said = work.run("-s", "bisect", "--", *question, program=NOX, UV_DEFAULT_INDEX=url)
    assert "lib 1.1.0 -> 1.2.0" in said
    assert "opensesame" not in said
    assert str(index.server_port) not in said
