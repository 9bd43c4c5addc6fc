"""Cards, budgets and other occupants, on the simulated driver and without a framework."""

import re
import subprocess
import sys

import pynvml
import pytest

from maxbatch.device import host
from maxbatch.environments import folders
from maxbatch.matrix.values import memory
from support import HERE, MIB, PAGES, wait_for

# Takes 4,000 MiB of the card a sample, and keeps it while the file `hold` exists.
ON_THE_CARD = """
import ctypes, os, sys, time
print(os.environ["CUDA_VISIBLE_DEVICES"], file=open("cards", "a"), flush=True)
cuda, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t(int(sys.argv[1]) * 4000 << 20)
assert cuda.cuInit(0) == 0
if cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), size):
    sys.exit("CUDA error: out of memory")
time.sleep(0.3)
while os.path.exists("hold"):
    time.sleep(0.05)
"""
COMMAND = '{command: [python, train.py, "{batch}"]}'
ONE_TRIAL = f"m: {COMMAND[:-1]}, limit: 1}}"


@pytest.fixture
def write(work, machine):
    work.write("m.py", PAGES)
    work.write("train.py", ON_THE_CARD)

    def write_matrix(environment=HERE, models="m: {use: m.py}", top="", device="gpu"):
        text = f"device: {device}\n{top}\nenvironments: {{e: {{{environment}}}}}\n"
        work.write("m.yaml", f"{text}models: {{{models}}}")

    return write_matrix


@pytest.fixture
def sweep(work, write):
    """Returns all that was printed."""

    def run(code, *options, variables=None, **matrix):
        write(**matrix)
        return work.run("sweep", "m.yaml", "--out", "out", *options, code=code, **variables or {})

    return run


def cards_used(work):
    return (work.folder / "cards").read_text().split()


def test_no_driver(work, machine, sweep):
    machine.fail_to_start(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
    assert "there is no GPU: no NVIDIA driver answers" in sweep(2)
    assert "GPU: none, because no NVIDIA driver" in work.run("doctor")


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        ("nvmlInit", pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "so reboot"),
        ("nvmlDeviceGetHandleByIndex_v2", pynvml.NVML_ERROR_NO_PERMISSION, "Get access to a card"),
        ("nvmlDeviceGetMemoryInfo", pynvml.NVML_ERROR_GPU_IS_LOST, "GPU is lost"),
    ],
)
def test_a_failing_driver_never_leads_to_a_cpu_run(work, machine, sweep, function, error, words):
    card = machine.add_card()
    machine.fail_to_start(error) if function == "nvmlInit" else card.fail(function, error)
    assert words in sweep(2, device="auto", models="m: {use: m.py, limit: 1}")
    assert words in work.run("doctor")
    sweep(
        0, device="auto", models="m: {use: m.py, limit: 1}", variables={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert work.results().cell("m@e")["device"] == "cpu"


@pytest.mark.parametrize(
    ("error", "visible"),
    [(pynvml.NVML_ERROR_NO_PERMISSION, "0"), (pynvml.NVML_ERROR_GPU_IS_LOST, "1")],
)
def test_one_card_that_cannot_be_had_leaves_the_others(work, machine, sweep, error, visible):
    machine.add_card().fail("nvmlDeviceGetHandleByIndex_v2", error)
    card = machine.add_card()
    assert "GPU: Simulated T4" in work.run("doctor")
    sweep(0, device="auto", models=ONE_TRIAL, variables={"CUDA_VISIBLE_DEVICES": visible})
    assert cards_used(work) == [card.uuid]


def test_a_card_that_shares_main_memory_has_pools_and_no_commands(work, machine, sweep):
    machine.add_card("GB10").fail("nvmlDeviceGetMemoryInfo", pynvml.NVML_ERROR_NOT_SUPPORTED)
    sweep(3, device="auto", top="memory: 64MiB")
    assert work.results().cell("m@e")["device_name"] == "Simulated GB10"
    assert "on the Simulated GB10 a command can take main memory" in sweep(2, models=ONE_TRIAL)


def test_under_wsl_a_command_has_no_largest_size(machine, sweep):
    machine.add_card()
    wsl = {"PYTHONPATH": machine.device_file("/dev/dxg")}
    assert "under WSL2 a command can take main memory" in sweep(2, models=ONE_TRIAL, variables=wsl)


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("flags\t\t: fpu avx2 sse4_2 svm avx", "avx avx2"),
        ("flags\t\t: avx avx512_vnni amx_tile hypervisor", "amx_tile avx avx512_vnni"),
        ("Features\t: fp asimd sve i8mm bf16", "bf16 i8mm sve"),
        ("flags\t\t: fpu sse2", ""),
    ],
)
def test_a_processors_vector_instructions_are_read(monkeypatch, line, found):
    monkeypatch.setattr(host.Path, "read_text", lambda _: f"processor\t: 0\n{line}\n\n" * 2)
    assert host.instructions() == found


def test_wsls_folder_is_among_the_drivers(monkeypatch):
    monkeypatch.setattr(folders.os, "access", lambda path, _: "wsl" in path.parts)
    assert [str(folder) for folder in folders.driver_folders()] == ["/usr/lib/wsl/lib"]


def test_the_process_meter_measures_on_the_cpu_where_it_may_choose(work, machine, sweep):
    machine.add_card()
    sweep(0, device="auto", top="meter: process\nmemory: 64MiB", models="m: {use: m.py, limit: 2}")
    cell = work.results().cell("m@e")
    assert (cell["device"], cell["meter"], cell["max"]) == ("cpu", "process", 2)


@pytest.mark.parametrize(
    ("card", "visible", "matrix"),
    [("T4", "0", "gpu"), ("B200", "0", "blackwell"), ("RTX 5090", "0", "rtx50"), ("T4", "", "cpu")],
)
def test_the_default_matrix_follows_the_machine(work, machine, card, visible, matrix):
    machine.add_card(card)
    said = work.run("sweep", "--env", "none", code=2, CUDA_VISIBLE_DEVICES=visible)
    assert f"using matrices/{matrix}.yaml" in said


@pytest.mark.parametrize(
    ("visible", "chosen"),
    [("1", [1]), ("1, 0", [0, 1]), ("UUID", [1]), ("0,9,1", [0]), ("2,0", [2])],
)
def test_the_cards_are_the_visible_ones_like_the_first(work, machine, sweep, visible, chosen):
    cards = [machine.add_card(name) for name in ("T4", "T4", "H100")]
    variables = {"CUDA_VISIBLE_DEVICES": visible.replace("UUID", cards[1].uuid[:12])}
    sweep(0, models=f"{ONE_TRIAL}, n{ONE_TRIAL}", variables=variables)
    assert set(cards_used(work)) == {cards[number].uuid for number in chosen}


def test_mig(work, machine, sweep):
    whole = machine.add_card("H100", mig=True)
    assert "MIG is on and the card has no instance" in sweep(2, device="auto")
    parts = [machine.add_card(f"H100 MIG {n}g", n * 9984, instance_of=whole) for n in (1, 2)]
    assert "on the GPU (Simulated H100 MIG 1g)" in sweep(0, models=ONE_TRIAL)
    assert cards_used(work) == [parts[0].uuid]
    assert work.results()["machine"]["gpu"]["capability"] == "9.0"
    said = sweep(2, top="memory: A100", variables={"CUDA_VISIBLE_DEVICES": parts[1].uuid})
    assert "more than the 19.5 GiB that the Simulated H100 MIG 2g has" in said


@pytest.mark.parametrize(
    ("card", "budgets"),
    [
        ("T4", {"100%": 13568, "40%": 6144, "at most 20GiB": 13568, "GTX 1060 6GB": 5236}),
        ("L4", {"100%": 20736, "at most 20GiB": 20480}),
        ("H100", {"at most 20GiB": 20480}),
    ],
)
def test_budgets_on_a_card(work, machine, sweep, card, budgets):
    machine.add_card(card)
    sweep(3, models=f"m: {{use: m.py, memory: [{', '.join(budgets)}]}}")
    assert [cell["budget_bytes"] / MIB for cell in work.results()["cells"]] == [*budgets.values()]


def test_the_default_budget_is_the_whole_card(work, machine, sweep):
    machine.add_card()
    sweep(3)
    assert work.results().cell("m@e")["budget_bytes"] == 13568 * MIB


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


@pytest.mark.parametrize(
    ("card", "least", "most"),
    [
        ("T4", 13627, 13949),
        ("L4", 20549, 20967),
        ("RTX 3090", 22289, 22455),
        ("A100", 38139, 38482),
        ("A100 80GB", 78945, 79261),
        ("H100", 78763, 78763),
        ("RTX 5090", 29177, 29177),
    ],
)
def test_a_named_card_has_the_pool_that_public_logs_show(card, least, most):
    assert least <= memory(card).size / MIB <= most


def test_an_unknown_card_is_refused_with_a_hint():
    with pytest.raises(ValueError, match="Did you mean 'rtx 3090 24gb'"):
        memory("RTX 3009 24GB")


@pytest.mark.parametrize(
    ("card", "version", "environment", "words"),
    [
        ("H100", "550.54", "tensorflow: 1.15", "CUDA 10.0 cannot drive the Simulated H100"),
        ("T4", "470.82", "tensorflow: 2.15.1", "CUDA 12.2 needs driver 525.60.13 or later"),
        ("V100", "550.54", "tensorflow: 2.21.0, cudnn: 9.20", "cudnn: 9.10.2"),
        ("GTX 1060", "550.54", "tensorflow: 1.11.0", "CUDA 9.0 has no package"),
        ("T4", "550.54", "tensorflow: 2.3.4, cuda: 10.2", "loads CUDA 10.1, and cannot use 10.2"),
        ("T4", "550.54", "tensorflow: 1.15, cudnn: 7.4", "cuDNN 7.4 has no package"),
        ("H100", "550.54", "tensorflow: 2.22.1", "That takes driver 555 or later"),
        ("H100", "525.85", "tensorflow: 2.15.1", "That takes driver 530 or later"),
        ("B200", "575.57", "tensorflow: 2.22.1", "Use 2.23 or later, or 'nightly'"),
        ("RTX 5090", "575.57", "tensorflow: 2.15.1, cuda: 12.9", "'maxbatch sweep rtx50'"),
        ("RTX 5090", "575.57", "tensorflow: 2.20.0, cuda: 12.9", "Use 2.22 or later"),
        ("RTX 5090", "575.57", "tensorflow: 2.22.1, cudnn: 9.3", "cuDNN 9.3 cannot drive"),
        ("RTX 5090", "565.57", "tensorflow: 2.22.1", "needs driver 570.26 or later"),
    ],
)
def test_what_cannot_work_is_refused_before_any_install(
    work, machine, sweep, card, version, environment, words
):
    machine.add_card(card)
    machine.set(version=version)
    assert words in sweep(3, environment=environment, variables={"UV_OFFLINE": "1"})
    assert work.results().cell("m@e")["status"] == "unavailable"
    assert not list(work.folder.parent.glob("the cache/environments/*"))


def test_doctor_says_which_releases_can_use_each_card(work, machine):
    for name in ("H100", "RTX 5090", "L4"):
        machine.add_card(name)
    machine.set(version="550.54")
    hopper, blackwell, ada = work.run("doctor").split("GPU: ")[1:]
    assert "from 1.13: no. CUDA 10.0 cannot drive" in hopper
    assert re.search(r"from 2\.5: yes\. .*CUDA 11\.2 has no kernels", hopper)
    assert "from 2.12: yes. The driver compiles kernels" in hopper
    assert "from 2.19: no. On this card, the driver must compile" in hopper
    assert "from 2.22: no. On this card, the driver must compile" in blackwell
    assert "from 2.16: yes.\n" in ada


def test_a_busy_card_is_waited_for_and_then_refused(work, machine, write, sweep):
    with machine.add_card().occupied(12000) as other:
        said = sweep(2, "--wait", "0.2", top="memory: 4GiB")
        assert (
            f"has 2.93 GiB free, and the budget needs 4.29 GiB: sleep (process {other.pid})" in said
        )
        assert not (work.folder / "out").exists()
        write(top="memory: GTX 1060 6GB")
        process = work.start("sweep", "m.yaml", "--out", "out")
        assert "Waiting up to 120 s" in process.stdout.readline()
    process.communicate()
    assert "capacity of a GTX 1060 6GB is imitated" in work.report()


def test_a_notebooks_own_kernel_is_named_as_such():
    child = "import os; from maxbatch.device.pool import _name; print(_name(os.getppid()))"
    kernel = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    said = subprocess.check_output([sys.executable, "-c", kernel, "ipykernel_launcher"], text=True)
    assert "this notebook's own kernel" in said


def test_two_runs_never_share_a_card(work, machine, write):
    first, hold = machine.add_card(), work.write("hold", "")
    write(models=ONE_TRIAL)
    with work.start("sweep", "m.yaml", "--out", "first") as running:
        wait_for(first.users)
        said = work.run("sweep", "m.yaml", "--wait", "0.1", code=2)
        second = machine.add_card()
        with work.start("sweep", "m.yaml", "--out", "second") as other:
            wait_for(second.users)
            hold.unlink()
            running.communicate(), other.communicate()
    assert "Another maxbatch run has the Simulated T4" in said
    assert cards_used(work) == [first.uuid, second.uuid]


@pytest.mark.parametrize(
    ("mib", "kind", "runs"), [(1, "compute", 2), (400, "graphics", 2), (40, "graphics", 1)]
)
def test_a_trial_is_repeated_if_its_company_could_matter(work, machine, write, mib, kind, runs):
    card, hold = machine.add_card(), work.write("hold", "")
    write(models=ONE_TRIAL)
    with work.start("sweep", "m.yaml", "--out", "out") as process:
        wait_for(card.users)
        with card.occupied(mib, kind) as other:
            subprocess.run(["sleep", "1.5"], check=True)  # the card is looked at twice a second
            card.free(other)  # it lives on, so that its name can still be read
            hold.unlink()
            said = process.communicate()[0]
    assert said.count("A trial does not count, since sleep") == runs - 1
    assert (len(cards_used(work)), len(work.results().cell("m@e")["trials"])) == (runs, 1)


def test_a_command_gets_the_whole_card_and_every_card_is_used(work, machine, sweep):
    cards = machine.add_card(), machine.add_card()
    models = f'm: {COMMAND}, n: {COMMAND}, idle: {{command: [echo, "{{batch}}"], limit: 1}}'
    assert "gets the whole card" in sweep(2, models=models, top="memory: 8GiB")
    sweep(3, models=models)
    *cells, idle = work.results()["cells"]
    assert [(c["device"], c["max"], c["first_oom"]) for c in cells] == [("gpu", 3, 4)] * 2
    assert [cell["trials"][0]["peak_bytes"] for cell in cells] == [8000 * MIB] * 2
    assert set(cards_used(work)) == {card.uuid for card in cards}
    assert "did not run there" in idle["reason"]
