"""Each kind of message that `explain` knows, written out from the format that its source has."""

import json
import os
import pty
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from maxbatch.cli.explain import command
from maxbatch.meters import make_meter
from maxbatch.oom import signatures
from maxbatch.oom.advice import advise
from maxbatch.trial.outcome import judge
from maxbatch.trial.watch import WorkerOutput
from maxbatch.worker.protocol import Raised
from support import MIB, ROOT

GIB = 1024 * MIB
ADVICE = tomllib.loads((ROOT / "harness/maxbatch/oom/advice.toml").read_text())


def said(log, *options):
    return CliRunner().invoke(command, options, input=log.encode(), catch_exceptions=False).output


def stack(*frames):
    lines = (f'  File "/lib/{file}", line 7, in {rest}\n' for file, rest in frames)
    return f"Traceback (most recent call last):\n{''.join(lines)}"


def torch_2(asked, free, used, idle, between="", device="CUDA", capacity="capacity"):
    return (
        f"torch.OutOfMemoryError: {device} out of memory. Tried to allocate {asked}. GPU 0 has a "
        f"total {capacity} of 24.00 GiB of which {free} is free. {between}Of the allocated memory "
        f"{used} is allocated by PyTorch, and {idle} is reserved by PyTorch but unallocated."
    )


def torch_1(used, free, end):
    return (
        "RuntimeError: CUDA out of memory. Tried to allocate 1.00 GiB (GPU 1; 24.00 GiB total "
        f"capacity; {used} already allocated; {free} free; {end})"
    )


def mps(limit):
    return (
        "RuntimeError: MPS backend out of memory (MPS allocated: 6.00 GiB, other allocations: "
        f"3.00 GiB{limit}). Tried to allocate 512.00 MiB on shared pool."
    )


OWN = "Including non-PyTorch memory, this process has {} GiB memory in use. "
OTHER = "Process 41 has {} GiB memory in use. "
FULL = torch_2("200.00 MiB", "100.00 MiB", "23.00 GiB", "400.00 MiB", OWN.format("23.75"))
COPY = (
    "InternalError: Failed copying input tensor from /device:CPU:0 to /device:GPU:0 in order to "
    "run _EagerConst: Dst tensor is not initialized."
)
GAVE_UP = (
    "W bfc_allocator.cc:9] Allocator (GPU_0_bfc) ran out of memory trying to allocate {} "
    "(rounded to {})requested by op {}\n"
)
UNTYPED = (
    "Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.00MiB. Current allocation summary"
)
STATS = f"I bfc_allocator.cc:9] Stats:\nLimit: {8 * GIB}\nInUse: {7 * GIB}\nMaxInUse: 1\n"
REMAT = (
    "W hlo_rematerialization.cc:9] Can't reduce memory use below {} by rematerialization; only "
    "reduced to {}, down from 99.00GiB originally\n"
)
XLA = "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 4000 bytes.\n"
SPACE = "Ran out of memory in memory space {0}. Used {1} of {2} {0}. Exceeded {0} capacity by 1K.\n"
TPU_FREE = "Attempting to {}. That was not possible. There are 1.50G free"
LONG_STACK = (
    "ResourceExhaustedError: Graph execution error:\nDetected at node net/Mul defined at:\n"
    + '  File "/lib/keras/src/layers/layer.py", line 7, in __call__\n\n' * 300
    + "failed to allocate memory\n\t [[{{node net/Mul}}]]"
)
TENSOR = (
    "device:GPU:0 with 8192 MB memory\nOOM when allocating tensor with shape[{}] and type float"
)

ON_A_DEVICE = [
    (FULL, {"cause": "full", "in_use_bytes": 23 * GIB, "process_bytes": 23.75 * GIB}),
    (
        torch_2("1.00 GiB", "0 bytes", "19.00 GiB", "4.00 GiB", capacity="capacty"),
        {"cause": "fragmented", "limit_bytes": 24 * GIB, "requested_bytes": GIB},
    ),
    (torch_2("30.00 GiB", "23.00 GiB", "0 bytes", "0 bytes", device="HIP"), {"cause": "too_large"}),
    (torch_2("2.00 GiB", "1.00 GiB", "22.00 GiB", "0 bytes", device="XPU"), {"cause": "full"}),
    (torch_2("1.00 GiB", "9.00 GiB", "14.00 GiB", "0 bytes"), {"kind": "outside_pool"}),
    *(
        (torch_2("1.00 GiB", "0 bytes", "19.00 GiB", "0 bytes", processes), {"cause": cause})
        for processes, cause in [
            (OTHER.format("4.00") + OWN.format("20.00"), "crowded"),
            (OTHER.format("4.00") + OTHER.format("20.00"), "crowded"),
            (OTHER.format("24.00"), "full"),
        ]
    ),
    (
        torch_2("1.00 GiB", "9.00 GiB", "3.50 GiB", "0 bytes", "4.00 GiB allowed; "),
        {"cause": "full", "limit_bytes": 4 * GIB},
    ),
    (torch_1("19.00 GiB", "0 bytes", "4.00 GiB cached"), {"cause": "fragmented"}),
    (torch_1("22.50 GiB", "0 bytes", "23.00 GiB reserved in total by PyTorch"), {"cause": "full"}),
    (
        torch_1("2.00 GiB", "0 bytes", "2.00 GiB reserved in total by PyTorch"),
        {"cause": "crowded", "smaller_batch_helps": False},
    ),
    (
        (
            "Allocation on device 0 would exceed allowed memory. (out of memory)\n"
            "Currently allocated     : 7.00 GiB\nRequested               : 2.00 GiB\n"
            "Device limit            : 8.00 GiB\nFree (according to CUDA): 0 bytes\n"
            "PyTorch limit (set by user-supplied memory fraction)\n      : 17179869184.00 GiB"
        ),
        {"cause": "full", "requested_bytes": 2 * GIB, "limit_bytes": 8 * GIB},
    ),
    ("CUDA out of memory. Tried to allocate more than 1EB memory.", {"kind": "absurd"}),
    (
        mps(", max allowed: 9.25 GiB"),
        {"cause": "full", "in_use_bytes": 9 * GIB, "requested_bytes": 512 * MIB},
    ),
    (mps(""), {"cause": "unknown", "limit_bytes": None}),
    ("RuntimeError: Invalid buffer size: 40.00 GB", {"cause": "too_large"}),
    ("RuntimeError: HIP error: out of memory", {"kind": "outside_pool"}),
    (
        stack(("graph.py", "run\n  Variable._execution_engine.run_backward(")) + FULL,
        {"during": "backward", "smaller_batch_helps": True},
    ),
    (
        stack(("torch/optim/adam.py", "_init_group")) + FULL,
        {"during": "update", "smaller_batch_helps": False},
    ),
    (stack(("module.py", "convert\n  return t.to(")) + FULL, {"kind": "weights"}),
    (stack(("a.py", "from_pretrained")) + stack(("b.py", "forward")) + FULL, {"kind": "full"}),
    (COPY, {"kind": "data_set", "smaller_batch_helps": False}),
    (GAVE_UP.format("3.00GiB", 3 * GIB, "_EagerConst") + STATS + COPY, {"kind": "data_set"}),
    (GAVE_UP.format("1.00MiB", MIB, "_EagerConst") + STATS + COPY, {"kind": "fragmented"}),
    (stack(("keras/backend.py", "batch_set_value")) + COPY, {"kind": "weights"}),
    (stack(("keras/trainer.py", "train_on_batch")) + COPY, {"kind": "unknown"}),
    ("failed call to cuDevicePrimaryCtxRetain: CUDA_ERROR_OUT_OF_MEMORY", {"kind": "outside_pool"}),
    (
        "INTERNAL: Failed to load in-memory CUBIN: CUDA_ERROR_OUT_OF_MEMORY: out of memory",
        {"kind": "outside_pool"},
    ),
    ("Failed to allocate 900 bytes for new constant", {"smaller_batch_helps": False}),
    ("Insufficient Memory (8:kIOGPUCommandBufferCallbackErrorOutOfMemory)", {"kind": "unknown"}),
    (LONG_STACK, {"op": "net/Mul"}),
    (TENSOR.format("64,8192,8192"), {"cause": "too_large", "smaller_batch_helps": None}),
    (TENSOR.format("2,65536,65536"), {"cause": "too_large", "smaller_batch_helps": False}),
    *(
        (f"{UNTYPED}{STATS}{errors}", {"requested_bytes": size})
        for errors, size in [
            ("OOM when allocating tensor with shape[256,1024]", MIB),
            ("OOM when allocating tensor with shape[768,1024]", None),
            (
                (
                    "OOM when allocating tensor with shape[768,1024]\n"
                    "OOM when allocating tensor with shape[256,1024]"
                ),
                3 * MIB,
            ),
        ]
    ),
    (STATS, {"limit_bytes": 8 * GIB, "in_use_bytes": 7 * GIB, "requested_bytes": None}),
    (
        f"I bfc_allocator.cc:9] 3 Chunks of size 512 totalling 1.5KiB\n{STATS}",
        {"largest": [{"count": 3, "bytes": 512}]},
    ),
    ("I bfc_allocator.cc:9] Bin (256): Total Chunks: 4, Chunks in use: 4.", {"cause": "unknown"}),
    (f"{STATS}W bfc_allocator.cc:9] {'*' * 100}", {"map": "*" * 100}),
    (f"W bfc_allocator.cc:9] {'*_' * 50}", {"cause": "unknown"}),
    (GAVE_UP.format("4.0KiB", 4096, "") + XLA, {"requested_bytes": 4096}),
    (GAVE_UP.format("1.00GiB", GIB, "") + XLA, {"requested_bytes": 4000}),
    (
        REMAT.format("9.00GiB (9663676416 bytes)", "40.00GiB (42949672960 bytes)") + XLA,
        {"cause": "too_large", "program_bytes": 40 * GIB, "limit_bytes": None},
    ),
    (REMAT.format("9.00GiB", "9.50GiB") + XLA, {"cause": "unknown", "program_bytes": 9.5 * GIB}),
    (
        "The byte size of input/output arguments (900) exceeds the base limit (800).\n"
        + REMAT.format("-1.00GiB (-1073741824 bytes)", "3.00GiB")
        + XLA,
        {"cause": "too_large", "smaller_batch_helps": False, "program_bytes": 3 * GIB},
    ),
    (
        (
            f"{XLA}  total allocation: 6.00GiB\nPeak buffers:\n\tBuffer 1:\n\t\tSize: 1.00GiB\n"
            "\t\tShape: bf16[512,1024,1024]"
        ),
        {
            "notes": [
                "The program's buffers take 6 GiB in all.",
                "Its largest buffer is bf16[512,1024,1024], of 1 GiB.",
            ]
        },
    ),
    (
        SPACE.format("hbm", "20.00G", "16.00G"),
        {"cause": "too_large", "program_bytes": 20 * GIB, "limit_bytes": 16 * GIB},
    ),
    (
        "total memory required for HLO temporaries (20.00G) exceeds available HBM (16.00G).",
        {"cause": "too_large", "program_bytes": 20 * GIB},
    ),
    (
        "Hbm usage: 9.00G, SparseCore Hbm usage 9.00G, exceeding available bytes: 16.00G",
        {"kind": "program", "limit_bytes": 16 * GIB},
    ),
    (SPACE.format("smem", "1.00M", "1.00M"), {"kind": "tpu_kernel", "cause": "too_large"}),
    ("Scoped allocation with size 20.00M and limit 16.00M exceeded", {"limit_bytes": 16 * MIB}),
    ("Allocation (size=900) would exceed memory (size=800) ::", {"requested_bytes": 900}),
    (TPU_FREE.format("allocate 1.00G"), {"cause": "fragmented"}),
    (TPU_FREE.format("reserve 2.00G at the bottom of memory"), {"cause": "full"}),
]
KILLS = [
    ("slurm", "error: Detected 2 oom_kill events in StepId=7.0."),
    ("slurm", "error: Detected 1 oom-kill event(s) in step 7.batch cgroup."),
    ("slurm", "srun: error: n1: tasks 0-3: Out Of Memory"),
    ("slurm", "error: StepId=7.0 exceeded memory limit (900 > 800), being killed"),
    ("slurm", "error: Exceeded job memory limit"),
    ("slurm", "7.batch   batch   OUT_OF_ME+   0:125"),
    ("slurm", "State: OUT_OF_MEMORY (exit code 0)"),
    ("container", "Last State: Terminated\n  Reason:   OOMKilled"),
    ("container", '{"exitCode": 137, "reason": "OOMKilled"}'),
    ("container", "trainer-0   0/1   OOMKilled   3   9m"),
    ("container", '"OOMKilled": true,'),
    ("node", "Message: The node was low on resource: memory. "),
    ("ray", "OutOfMemoryError: Task was killed due to the node running low on memory."),
    ("job", "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit."),
    ("job", "=>> PBS: job killed: mem 900kb exceeded limit 800kb"),
    ("job", "OutOfMemoryError: Container killed due to memory usage"),
    ("kernel", "train.scope: systemd-oomd killed 3 process(es) in this unit."),
    ("main_memory", "error: (-4:Insufficient memory) Failed to allocate 900 bytes in function"),
    ("large_array", f"OpenCV Error: Insufficient memory (Failed to allocate {GIB} bytes) in"),
    ("cgroup", "Memory cgroup out of memory: Killed process 7 (python)"),
    ("kernel", "Out of memory: Killed process 7 (python)"),
    ("notebook", "Your session crashed after using all available RAM."),
    ("notebook", "Your notebook tried to allocate more memory than is available."),
    ("windows", "OSError: [WinError 1455] Die Auslagerungsdatei ist zu klein."),
    ("windows", "Process finished with exit code -1073741523 (0xC000012D)"),
    ("windows", "exited with code 3221225495"),
]
LESSER = [
    ("ambiguous", "near_limit", "error: Exceeded job memory limit at some point."),
    ("ambiguous", "dead_kernel", "KernelRestarter: restarting kernel (1/5)"),
    ("ambiguous", "shared_memory", "might be caused by insufficient shared memory (shm)."),
    ("ambiguous", "absurd_pool", "failed to allocate 2.00TiB (2199023255552 bytes) from device"),
    ("ambiguous", "driver", "failed to allocate 1.00G from device: HIP_ERROR_OutOfMemory"),
    (
        "ambiguous",
        "driver",
        "Error: failed once\nfailed to allocate 1G from device: CUDA_ERROR_OUT_OF_MEMORY",
    ),
    ("ambiguous", "hidden", "Failed to allocate memory for requested buffer of size 900"),
    ("not_oom", "triton", "out of resource: shared memory, Required: 900, Hardware limit: 800."),
    ("ambiguous", "killed", "Exit Code: 137"),
    ("ambiguous", "hidden", "someframework: the accelerator is out of memory"),
    ("not_oom", "scheduler", "*** JOB 7 CANCELLED AT 12:00 DUE TO TIME LIMIT ***\ntask 0: Killed"),
    ("not_oom", "program_warning", REMAT.format("9.00GiB", "40.00GiB")),
    ("not_oom", "warning", "Allocation of 900 exceeds 10% of free system memory."),
    ("not_oom", "no_sign", '"OOMKilled": false,\nerror: Detected 0 oom_kill events'),
    ("not_oom", "no_sign", "Process finished with exit code -1073741819 (0xC0000005)"),
    ("not_oom", "no_sign", "ValueError: Invalid buffer size: 12"),
]
CASES = [
    *((log, {"verdict": "oom", "memory": "device", **rest}) for log, rest in ON_A_DEVICE),
    *((log, {"verdict": "oom", "memory": "main", "kind": kind}) for kind, log in KILLS),
    *((log, {"verdict": verdict, "kind": kind}) for verdict, kind, log in LESSER),
]
LINES = [
    "{}",
    "2026-01-02T03:04:05.6789012Z \x1b[31m{}\x1b[0m",
    "(Worker pid=77) {}",
    "3: [rank3]: {}",
]


@pytest.mark.parametrize(("log", "expected"), CASES, ids=range(len(CASES)))
def test_each_wording_however_its_lines_are_marked(log, expected):
    for line in LINES:
        answer = json.loads(said("\n".join(map(line.format, log.splitlines())), "--json"))
        assert {key: answer[key] for key in expected} == expected
    assert said(log).endswith(
        f"{answer['smaller_batch']}\n\nWhat to try:\n"
        + "".join(f"  - {step}\n" for step in answer["try"])
    )


@pytest.mark.parametrize("log", [log for *_, log in KILLS + LESSER])
def test_nothing_about_the_host_makes_a_trial_an_oom(log):
    for device in ("cpu", "gpu"):
        for meter in (make_meter(device, name, GIB) for name in ("allocator", "process")):
            assert (
                judge(WorkerOutput(returncode=-9, whole_log=log), meter, Path()).outcome == "crash"
            )
            assert judge(WorkerOutput(raised=Raised([log])), meter, Path()).outcome == "error"


def test_a_long_stack_hides_no_oom_from_a_trial():
    meter = make_meter("gpu", "allocator", GIB)
    assert judge(WorkerOutput(raised=Raised([LONG_STACK])), meter, Path()).outcome == "oom"


def test_a_kill_is_not_told_as_a_pool():
    assert not any("pool" in said(log) for _, log in KILLS)


@pytest.mark.parametrize("log", ["Epoch 1/9", REMAT.format("9.00GiB", "40.00GiB")])
def test_no_sign_is_no_proof(log):
    assert "no proof" in said(log)


def test_a_full_pool_is_told_in_figures_that_agree():
    assert "23 GiB of 24 GiB was in use, and overhead and gaps took the rest" in said(FULL)


def test_large_requests_are_told_beside_a_death():
    taken = "".join(f"tcmalloc: large alloc {gib * GIB} bytes == 0x1\n" for gib in (3, 2))
    assert "2 large requests for main memory, of 2 GiB to 3 GiB" in said(f"{taken}Killed")


def test_the_steps_suit_the_framework():
    answer = said(torch_1("19.00 GiB", "0 bytes", "23.00 GiB reserved in total by PyTorch"))
    assert "expandable_segments" in answer
    assert "TF_GPU_ALLOCATOR" not in answer
    assert "TF_GPU_ALLOCATOR" in said(f"tensorflow {GAVE_UP.format('1.00MiB', MIB, 'Mul')}{STATS}")


def test_all_advice_exists_and_is_used():
    s = signatures
    lesser = (*s.VEILS, *s.LOOK_ALIKES, *s.OTHER_CAUSES, *s.DOUBTS, *s.HARMLESS)
    named = {each.advice for each in lesser}
    named |= {each.advice for each in (*s.EVERY_OOM, *s.CLUES) if each.advice}
    assert named <= ADVICE["kinds"].keys()
    assert all(advise(kind).steps for kind in ADVICE["kinds"])
    assert {step for kind in ADVICE["kinds"].values() for step in kind["steps"]} == {
        *ADVICE["steps"]
    }


@given(st.lists(st.tuples(st.sampled_from(CASES), st.integers(0, 400), st.integers(0, 400))))
def test_logs_that_were_cut_and_joined_anywhere_get_an_answer(pieces):
    log = "".join(case[0][start:][:length] for case, start, length in pieces)
    assert "What to try:" in said(f"\n{log}")


def test_a_terminal_gets_lines_that_fit_it():
    reader, writer = pty.openpty()
    subprocess.run(
        [sys.executable, "-m", "maxbatch", "explain"],
        input=FULL.encode(),
        stdout=writer,
        env=os.environ | {"COLUMNS": "60"},
        check=True,
    )
    shown = os.read(reader, 9999).decode()
    os.close(reader)
    os.close(writer)
    assert max(map(len, shown.splitlines())) <= 60
    assert shown.split() == said(FULL).split()
