"""The GPU path, as far as it goes with the driver faked."""

from types import SimpleNamespace

import pynvml
import pytest

from maxbatch import cli
from maxbatch.cli.matrices import default_matrix
from maxbatch.device.choose import choose_device
from maxbatch.errors import UserError
from maxbatch.matrix.values import memory
from support import HERE, MIB, PAGES


@pytest.fixture
def driver(monkeypatch):
    state = SimpleNamespace(total=15360 * MIB, free=15000 * MIB)
    calls = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetHandleByUUID": lambda uuid: 0,
        "nvmlDeviceGetUUID": lambda handle: f"GPU-{handle}abc-def",
        "nvmlDeviceGetName": lambda handle: "Tesla T4",
        "nvmlDeviceGetMemoryInfo": lambda handle: state,
        "nvmlDeviceGetCudaComputeCapability": lambda handle: (7, 5),
        "nvmlSystemGetDriverVersion": lambda: "550.54",
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return state


def test_asking_for_a_gpu_without_one_is_an_error(work):
    output = work.run("sweep", "gpu", code=2, CUDA_VISIBLE_DEVICES="")
    assert "'device: gpu', but there is no GPU" in output


def test_the_default_matrix_follows_the_machine(driver, monkeypatch):
    assert default_matrix().name == "gpu.yaml"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert default_matrix().name == "cpu.yaml"


@pytest.mark.parametrize("visible", ["1", "1,0", "GPU-1abc"])
def test_the_card_is_the_first_visible_one(driver, monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert choose_device("gpu").card.uuid == "GPU-1abc-def"


def test_budgets_on_a_card(driver):
    device = choose_device("auto")
    assert device.budget(None) == 13568 * MIB
    assert device.budget(memory("40%")) == 6144 * MIB
    with pytest.raises(UserError, match="free on this GPU"):
        device.check_room(device.budget(memory("15GiB")))
    driver.free = 4000 * MIB
    with pytest.raises(UserError, match="whole card cannot be the budget"):
        choose_device("auto").budget(None)


def test_a_tensorflow_that_sees_no_gpu_never_goes_on_without_one(driver, tf_work, monkeypatch):
    tf_work.write("m.py", PAGES)
    models = "models: {m: {use: m.py}}"
    tf_work.write("m.yaml", "device: cpu\nenvironments: {a: {tensorflow: 2.15.1}}\n" + models)
    python = tf_work.run("env", "build", "m.yaml").partition("ready: ")[2].rpartition(" (")[0]
    tf_work.write("m.yaml", f"environments: {{a: {{interpreter: '{python}'}}}}\n{models}")
    monkeypatch.chdir(tf_work.folder)
    assert cli.run(["sweep", "m.yaml", "--out", "out"]) == 3
    cell = tf_work.results().cell("m@a")
    assert (cell["device"], cell["status"], cell["trials"]) == ("gpu", "unavailable", [])
    assert "TensorFlow sees no GPU" in cell["reason"]
    assert "GPU-0abc" not in str(tf_work.results())


# Stands for a program on a card: the faked driver counts the file that it writes as used memory.
ON_THE_CARD = """
import pathlib, sys, time
used = pathlib.Path(f"used-{int(sys.argv[1]) * 4000}")
if int(sys.argv[1]) > 3:
    sys.exit("CUDA error: out of memory")
used.touch(), time.sleep(0.3), used.unlink()
"""


def test_a_command_gets_the_whole_card_and_no_less(driver, work, monkeypatch, capsys):
    def memory_info(handle):
        used = sum(int(file.name[5:]) for file in work.folder.glob("used-*")) * MIB
        return SimpleNamespace(total=driver.total, free=driver.free - used)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", memory_info)
    monkeypatch.chdir(work.folder)
    monkeypatch.setenv("MAXBATCH_CACHE", work.variables["MAXBATCH_CACHE"])
    work.write("train.py", ON_THE_CARD)
    matrix = f"""
        environments: {{e: {{{HERE}}}}}
        models:
          m: {{command: [python, train.py, "{{batch}}"]}}
          idle: {{command: [echo, "{{batch}}"], limit: 1}}
    """
    work.write("m.yaml", matrix + "    memory: 8GiB")
    assert cli.run(["sweep", "m.yaml", "--out", "out"]) == 2
    assert "gets the whole card" in capsys.readouterr().err
    work.write("m.yaml", matrix)
    assert cli.run(["sweep", "m.yaml", "--out", "out"]) == 3
    cell, idle = work.results()["cells"]
    assert (cell["device"], cell["max"], cell["first_oom"]) == ("gpu", 3, 4)
    assert cell["trials"][0]["peak_bytes"] == 8000 * MIB
    assert "did not run there" in idle["reason"]
