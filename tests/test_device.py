"""The GPU path, as far as it goes with the driver faked."""

import os
import subprocess
import sys
import threading

import pynvml
import pytest

import fake_driver
from fake_driver import make_card
from maxbatch import cli
from maxbatch.cli.options import default_matrix
from maxbatch.device import pool
from maxbatch.device.choose import choose_device
from maxbatch.device.pool import claim_cards
from maxbatch.matrix.values import memory
from support import HERE, MIB, PAGES

H100 = {"name": "NVIDIA H100 80GB HBM3", "mib": 81559, "capability": (9, 0)}

# Stands for a program on a card: the faked driver counts the file that it writes as used memory.
ON_THE_CARD = """
import os, pathlib, sys, time
card = os.environ["CUDA_VISIBLE_DEVICES"]
print(card, file=open("cards", "a"))
used = pathlib.Path(f"used {card} {os.getpid()} {int(sys.argv[1]) * 4000}")
if int(sys.argv[1]) > 3:
    sys.exit("CUDA error: out of memory")
used.touch(), time.sleep(0.3), used.unlink()
"""
COMMAND = '{command: [python, train.py, "{batch}"]}'


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setattr(pool, "POLL_SECONDS", 0.05)
    return fake_driver.install(monkeypatch)


@pytest.fixture
def sweep(work, tf_work, monkeypatch, capsys):  # tf_work must see the real cache
    """In this process, which alone has the faked driver. Returns all that was printed."""
    monkeypatch.chdir(work.folder)
    monkeypatch.setenv("MAXBATCH_CACHE", work.variables["MAXBATCH_CACHE"])
    work.write("m.py", PAGES)
    work.write("train.py", ON_THE_CARD)

    def run(code, *options, environment=HERE, models="m: {use: m.py}", top=""):
        text = f"device: gpu\n{top}\nenvironments: {{e: {{{environment}}}}}\nmodels: {{{models}}}"
        work.write("m.yaml", text)
        ended = cli.run(["sweep", "m.yaml", "--out", "out", *options])
        output = "".join(capsys.readouterr())
        assert ended == code, output
        return output

    return run


def count_files_as_memory(work, card):
    def users():
        rows = [file.name.split() for file in work.folder.glob(f"used {card.uuid} *")]
        return {int(pid): int(mib) * MIB for _, _, pid, mib in rows}

    card.users = users


def test_no_driver(sweep, monkeypatch, capsys):
    def absent():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", absent)
    assert "there is no GPU: no NVIDIA driver answers" in sweep(2)
    assert cli.run(["doctor"]) == 0
    assert "GPU: none, because no NVIDIA driver" in capsys.readouterr().out


def test_the_default_matrix_follows_the_machine(driver, monkeypatch):
    assert default_matrix().name == "gpu.yaml"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert default_matrix().name == "cpu.yaml"


@pytest.mark.parametrize(
    ("visible", "chosen"),
    [("1", [1]), ("1, 0", [1, 0]), ("UUID", [1]), ("0,9,1", [0]), ("2,0", [2])],
)
def test_the_cards_are_the_visible_ones_like_the_first(driver, monkeypatch, visible, chosen):
    driver.cards = [make_card(), make_card(), make_card(**H100)]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible.replace("UUID", driver.cards[1].uuid[:12]))
    assert [c.uuid for c in choose_device("gpu").cards] == [driver.cards[i].uuid for i in chosen]


def test_mig(driver, sweep, monkeypatch):
    (whole,) = driver.cards = [make_card(**H100)]
    whole.instances = []
    assert "MIG is on and the card has no instance" in sweep(2)
    whole.instances = [make_card(f"H100 MIG {n}g", n * 9984, None, "MIG") for n in (1, 2)]
    assert choose_device("gpu").name == "H100 MIG 1g"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", whole.instances[1].uuid)
    card = choose_device("gpu").card
    assert (card.uuid, card.capability) == (whole.instances[1].uuid, (9, 0))
    assert "more than the 19.5 GiB that the H100 MIG 2g has" in sweep(2, top="memory: A100")


def test_budgets_on_a_card(driver):
    device = choose_device("auto")
    assert device.budget(None) == 13568 * MIB
    assert device.budget(memory("40%")) == 6144 * MIB
    assert device.budget(memory("GTX 1060 6GB")) == 5344 * MIB


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("t4", "T4 16GB"),
        ("Tesla V100-SXM2-32GB", "V100 32GB"),
        ("NVIDIA GeForce RTX 2080 Ti", "RTX 2080 Ti 11GB"),
        ("gtx1060 6 GiB", "GTX 1060 6GB"),
    ],
)
def test_cards_are_known_as_people_name_them(typed, name):
    assert memory(typed).card == name


def test_an_unknown_card_is_refused_with_a_hint():
    with pytest.raises(ValueError, match="Did you mean 'rtx 3090 24gb'"):
        memory("RTX 3009 24GB")


@pytest.mark.parametrize(
    ("card", "version", "environment", "words"),
    [
        (H100, "550.54", "tensorflow: 1.15", "CUDA 10.0 cannot drive the NVIDIA H100 80GB HBM3"),
        ({}, "470.82", "tensorflow: 2.15.1", "CUDA 12.2 needs driver 525.60.13 or later"),
        ({"capability": (7, 0)}, "550.54", "tensorflow: 2.21.0, cudnn: 9.20", "cudnn: 9.10.2"),
        ({"capability": (6, 1)}, "550.54", "tensorflow: 1.11.0", "CUDA 9.0 has no package"),
        ({}, "550.54", "tensorflow: 2.3.4, cuda: 10.2", "loads CUDA 10.1, and cannot use 10.2"),
        ({}, "550.54", "tensorflow: 1.15, cudnn: 7.4", "cuDNN 7.4 has no package"),
    ],
)
def test_what_cannot_work_is_refused_before_any_install(
    driver, sweep, work, card, version, environment, words
):
    driver.cards, driver.version = [make_card(**card)], version
    assert words in sweep(3, environment=environment)
    assert work.results().cell("m@e")["status"] == "unavailable"
    assert not list(work.folder.parent.glob("the cache/environments/*"))


def test_doctor_says_which_releases_can_use_the_card(driver, capsys):
    driver.cards = [make_card(**H100)]
    cli.run(["doctor"])
    output = capsys.readouterr().out
    assert "from 1.13: no. CUDA 10.0 cannot drive" in output
    assert "from 2.5: yes. CUDA 11.2 has no kernels" in output
    assert "from 2.12: yes.\n" in output


def test_a_busy_card_is_waited_for_and_then_refused(driver, sweep, work):
    (card,) = driver.cards
    with subprocess.Popen(["sleep", "60"]) as other:
        card.users = {other.pid: 12000 * MIB}
        output = sweep(2, "--wait", "0.2", top="memory: 4GiB")
        other.kill()
    assert (
        f"has 2.93 GiB free, and the budget needs 4.29 GiB: sleep (process {other.pid})" in output
    )
    assert not (work.folder / "out").exists()
    threading.Timer(0.3, card.users.clear).start()
    sweep(3, "--wait", "30", top="memory: GTX 1060 6GB")
    assert "capacity of a GTX 1060 6GB is imitated" in work.report()


def test_a_notebooks_own_kernel_is_named_as_such():
    child = "import os; from maxbatch.device.pool import _name; print(_name(os.getppid()))"
    kernel = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    said = subprocess.check_output([sys.executable, "-c", kernel, "ipykernel_launcher"], text=True)
    assert "this notebook's own kernel" in said


def test_two_runs_never_share_a_card(driver, sweep):
    with claim_cards(choose_device("gpu").cards, 0, 0, print):
        assert "Another maxbatch run has the Tesla T4" in sweep(2, "--wait", "0.1")
        driver.cards.append(make_card())
        with claim_cards(choose_device("gpu").cards, 0, 0, print) as second:
            assert [card.uuid for card in second.cards] == [driver.cards[1].uuid]


def test_a_trial_that_had_company_is_repeated(driver, sweep, work):
    (card,) = driver.cards
    count_files_as_memory(work, card)
    own, log = card.users, work.write("cards", "")
    card.users = lambda: (
        own() | ({os.getppid(): MIB} if own() and len(log.read_text()) < 50 else {})
    )
    output = sweep(0, models=f"m: {COMMAND[:-1]}, limit: 1}}")
    assert output.count("A trial does not count, since") == 1
    assert (len(log.read_text().split()), len(work.results().cell("m@e")["trials"])) == (2, 1)


def test_a_command_gets_the_whole_card_and_every_card_is_used(driver, sweep, work):
    driver.cards.append(make_card())
    for card in driver.cards:
        count_files_as_memory(work, card)
    models = f'm: {COMMAND}, n: {COMMAND}, idle: {{command: [echo, "{{batch}}"], limit: 1}}'
    assert "gets the whole card" in sweep(2, models=models, top="memory: 8GiB")
    sweep(3, models=models)
    *cells, idle = work.results()["cells"]
    assert [(c["device"], c["max"], c["first_oom"]) for c in cells] == [("gpu", 3, 4)] * 2
    assert [cell["trials"][0]["peak_bytes"] for cell in cells] == [8000 * MIB] * 2
    assert set((work.folder / "cards").read_text().split()) == {c.uuid for c in driver.cards}
    assert "did not run there" in idle["reason"]


def test_a_tensorflow_that_sees_no_gpu_never_goes_on_without_one(driver, sweep, tf_work):
    tf_work.write("m.yaml", "device: cpu\nenvironments: {a: {tensorflow: 2.15.1}}\nmodels: {fpn: }")
    python = tf_work.run("env", "build", "m.yaml").partition("ready: ")[2].rpartition(" (")[0]
    sweep(3, environment=f"interpreter: '{python}'")
    cell = tf_work.results().cell("m@e")
    assert (cell["device"], cell["status"], cell["trials"]) == ("gpu", "unavailable", [])
    assert "TensorFlow sees no GPU" in cell["reason"]
    assert driver.cards[0].uuid not in str(tf_work.results())
