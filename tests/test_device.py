"""The GPU path, as far as it goes with the driver faked."""

from types import SimpleNamespace

import pynvml
import pytest

from maxbatch import cli
from maxbatch.cli.matrices import default_matrix
from maxbatch.device.choose import choose_device
from maxbatch.errors import UserError
from maxbatch.matrix.values import memory
from support import MIB, PAGES


@pytest.fixture
def driver(monkeypatch):
    state = SimpleNamespace(total=15360 * MIB, free=15000 * MIB)
    calls = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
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
