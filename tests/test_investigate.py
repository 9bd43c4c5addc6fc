"""`maxbatch investigate`, over tiny real wheels."""

import re
import shlex
import shutil
import signal

import pytest

from support import next_step, wait_for
from test_bisect import changes, matrix, publish
from test_project import NOX

ENDS = "{old: {packages: {lib: 1.0.0}}, new: {packages: {lib: 1.3.0}}}"


def swept(work, index, nightly):
    publish(index, [5, 5, 10, 10])
    index.publish("lib", "1.4.0.dev1", "2024-02-01", "MIB = 7")
    index.publish("lib", "1.4.0.dev2", "2024-02-02", nightly)
    matrix(work, ENDS)
    return work.run("sweep", "m.yaml", "--out", "swept", "--with-source")


def test_the_printed_step_tells_the_whole_story_and_resumes(work, index):
    said = swept(work, index, "MIB = 10")
    assert said.count("maxbatch ") == 1
    command, log = [*next_step(said), "--out", "out"], work.folder / "log"
    with work.start(*command) as process:
        wait_for(lambda: "Trying the nightly" in process.stdout.readline())
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130
    assert changes(work.results()) == [[("lib", "1.1.0", "1.2.0")]]
    assert work.results().verdicts() == {"m@new": "regression"}
    said, results = work.run(*command), work.results()
    assert not re.search(r" batch \d+$", said.partition("Trying the nightly")[0], re.M)
    assert changes(results) == [[("lib", "1.1.0", "1.2.0")]]
    (comparison,) = results["comparisons"]
    assert (comparison["before"]["cell"], comparison["after"]["cell"]) == ("m@old", "m@new")
    nightly = results["nightly"]
    assert (nightly["packages"], nightly["has_fault"]) == ({"lib": "1.4.0.dev2"}, True)
    assert [(x["name"], x["max"]) for x in results["remedies"]] == [("lib 1.1.0", 9)]
    assert [script["confirmed"] for script in results["scripts"]] == [True]
    assert "The newest nightly (lib 1.4.0.dev2) still has it." in said
    trials = log.read_text()
    work.run(*command)
    assert log.read_text() == trials


@pytest.mark.slow
def test_a_broken_nightly_is_passed_over_and_a_fix_is_told(work, index):
    swept(work, index, "MIB = 5")
    index.publish("lib", "1.4.0.dev3", "2024-02-03", "raise ImportError")
    # From another folder, and by its number.
    here, work.folder = work.folder, work.folder.parent
    said = work.run("investigate", here / "swept", "--finding", "1", "--out", "out")
    assert "The newest nightly (lib 1.4.0.dev2) no longer has it." in said
    assert work.results()["scripts"] == []
    assert "def build" not in work.report()


@pytest.mark.parametrize(("mib", "has_fault"), [(10, True), (5, None)])
@pytest.mark.slow
def test_a_nightly_from_before_the_release_shows_no_fix(work, index, mib, has_fault):
    index.publish("keras", "3.0.0", "2024-01-01", "MIB = 5")
    index.publish("keras", "3.1.0", "2024-03-01", "MIB = 10")
    index.publish("keras_nightly", "3.1.0.dev2024020101", "2024-02-01", f"MIB = {mib}")
    matrix(work, "{old: {keras: 3.0.0}, new: {keras: 3.1.0}}", "keras")
    work.run("sweep", "m.yaml", "--out", "swept")
    said = work.run("investigate", "swept", "--out", "out")
    assert work.results()["nightly"]["has_fault"] is has_fault
    assert "none that is newer than keras 3.1.0" in said


@pytest.mark.slow
def test_a_part_that_fails_costs_only_that_part(work, index):
    publish(index, [5, 10])
    index.publish("lib", "1.2.0.dev1", "2024-02-01", "raise ImportError")
    matrix(work, ENDS.replace("1.3.0", "1.1.0"))
    said = work.run("-s", "sweep", "--", "m.yaml", "--out", "swept", program=NOX, PATH="/bin")
    (line,) = (line for line in said.splitlines() if "-s investigate" in line)
    shutil.rmtree(work.folder / "swept/.private")  # as on another machine
    said = work.run(*shlex.split(line)[1:], "--out", "out", program=NOX[:3], code=3)
    results = work.results()
    assert changes(results) == [[("lib", "1.0.0", "1.1.0")]]
    assert results["nightly"]["has_fault"] is None
    assert [each["name"] for each in results["remedies"]] == ["lib 1.0.0"]
    assert not results["finished"]
    assert "The nightly could not be measured." in said
    assert "is not one finding" in work.run("investigate", "swept", "--finding", "2", code=2)
    assert "RUN itself" in work.run("investigate", "swept", "--out", "swept", code=2)
    (work.folder / "m.yaml").unlink()
    assert "Name m.yaml after RUN" in work.run("investigate", "swept", code=2)
