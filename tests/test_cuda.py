"""Which libraries a GPU environment gets, and what keeps others from standing in."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from maxbatch.device.choose import Device
from maxbatch.device.nvml import Card
from maxbatch.environments.cuda import plan
from maxbatch.environments.ensure import InstalledEnvironment
from maxbatch.environments.install import Inventory
from maxbatch.environments.libraries import provide_libraries
from maxbatch.frameworks import framework_named
from maxbatch.frameworks.base import XLA_RAN
from maxbatch.matrix.specs import EnvironmentSpec, Pin
from maxbatch.metrics.size.policy import counted_trials
from maxbatch.metrics.size.search import Space
from maxbatch.report import labels
from maxbatch.results.format import Environment, Trial
from maxbatch.trial.outcome import judge_libraries
from maxbatch.trial.variables import trial_variables
from maxbatch.trial.watch import WorkerOutput
from maxbatch.worker.protocol import Done
from support import make_subject

FLOATED = {"nvidia-cuda-runtime-cu12": "12.9.79", "nvidia-cudnn-cu12": "9.29.0.40"}


def spec(**fields):
    return EnvironmentSpec("e", "e", **fields)


def test_an_old_release_gets_conda_forges_and_is_told_what_stands_in():
    found = plan(spec(), {"tensorflow-gpu": "1.14.0"})
    assert found.conda == ["cudatoolkit 10.0.*", "cudnn 7.6.*"]
    assert "cuDNN 7.6 stands in for the tested 7.4, which has no package." in found.notes


@pytest.mark.parametrize(
    ("fields", "cudnn"),
    [
        ({}, ["nvidia-cudnn-cu12==9.3.*"]),
        ({"cudnn": "9.10.2"}, ["nvidia-cudnn-cu12==9.10.2.*"]),
        ({"pins": (Pin("nvidia-cudnn-cu12", version="9.29.0.40"),)}, []),
        ({"requirements": Path("theirs.txt")}, []),
    ],
)
def test_floating_libraries_are_pinned_unless_the_user_chose_them(fields, cudnn):
    wheels = plan(spec(**fields), {"tensorflow": "2.20.0", **FLOATED}).wheels
    assert [wheel for wheel in wheels if "cudnn" in wheel] == cudnn
    assert ("nvidia-cuda-runtime-cu12==12.5.82" in wheels) == ("requirements" not in fields)


def test_homes_lead_the_path_and_a_library_from_elsewhere_is_an_error(work, monkeypatch):
    for file in ("cuda/lib64/libcudart.so.9.0", "dnn/libcudnn.so.7", "host/libcublas.so.9.0"):
        (path := work.folder / file).parent.mkdir(parents=True)
        subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", path], check=True)
    for file in ("cuda/nvvm/libdevice/x", "driver/libcuda.so.1", "stubs/libcuda.so.1"):
        work.write(file, "")
    monkeypatch.setenv(
        "LD_LIBRARY_PATH", ":".join(str(work.folder / d) for d in ("host", "stubs", "driver"))
    )
    wanted = spec(cuda_home=work.folder / "cuda", cudnn_home=work.folder / "dnn")
    inventory = Inventory("3.6.15", {"tensorflow-gpu": "1.11.0"}, "", [])
    cuda = provide_libraries(
        wanted, plan(wanted, inventory.packages), inventory, contextlib.ExitStack()
    )
    ready = InstalledEnvironment(
        Path(sys.executable), inventory, "", framework="tensorflow", cuda=cuda
    )
    device = Device((Card("GPU-0", "a card", (6, 1), "580", 2**33, 2**33),))
    variables = trial_variables(ready, device, {}, {"workspace": "512MiB", "autotune": "off"})
    assert variables["LD_LIBRARY_PATH"].split(":")[:3] == [
        str(work.folder / d) for d in ("dnn", "cuda/lib64", "driver")
    ]
    assert variables["XLA_FLAGS"] == f'--xla_gpu_cuda_data_dir="{work.folder}/cuda"'
    settings = framework_named("tensorflow").settings
    assert settings("gpu", {}, variables, "") == {
        "XLA": "off",
        "autotuning": "off",
        "workspace": "512 MiB",
        "allocator": "bfc",
    }
    assert settings("gpu", {}, variables, XLA_RAN)["autotuning"] == "on"

    def judged(*names):
        script = "import ctypes, json, sys; [*map(ctypes.CDLL, sys.argv[1:])]; "
        script += "from maxbatch.worker.process import loaded_libraries; "
        command = [sys.executable, "-c", script + "print(json.dumps(loaded_libraries()))", *names]
        loaded = json.loads(subprocess.check_output(command, env=variables))
        assert len(loaded) == len(names)
        return judge_libraries(WorkerOutput(done=Done(libraries=loaded)), cuda.folders())

    assert judged("libcudart.so.9.0", "libcudnn.so.7") is None
    foreign = judged(work.folder / "host/libcublas.so.9.0")
    assert "a libcublas.so.9.0 that is not the environment's" in foreign.message
    assert foreign.log.endswith("host/libcublas.so.9.0")


def test_failures_without_the_wait_do_not_count_once_one_fits_with_it():
    def outcomes(*rows):
        trials = [
            Trial(size=s, purpose="search", outcome=o, skip_allocator_retry=h, seconds=1)
            for s, o, h in rows
        ]
        subject = make_subject("e", 1)
        subject.cell.trials = trials
        counted = counted_trials(subject, Space(1, 99))
        return {
            size: (trial.outcome, trial.skip_allocator_retry) for size, trial in counted.items()
        }

    unwaited = (8, "fit", True), (12, "oom", True), (9, "oom", True)
    assert outcomes(*unwaited, (9, "oom", False))[9] == ("oom", False)
    assert outcomes(*unwaited, (9, "fit", False)) == {8: ("fit", True), 9: ("fit", False)}
    assert outcomes((8, "oom", False), (8, "fit", False))[8] == ("oom", False)


@pytest.mark.parametrize(("legacy", "keras"), [("1", "2.22.0"), ("0", "3.16.0")])
def test_a_stack_names_the_keras_that_is_in_use(legacy, keras):
    packages = {"tensorflow": "2.22.1", "keras": "3.16.0", "tf-keras": "2.22.0"}
    environment = Environment(packages=packages, variables={"TF_USE_LEGACY_KERAS": legacy})
    assert labels.stack(environment) == f"TensorFlow 2.22.1, Keras {keras}"
