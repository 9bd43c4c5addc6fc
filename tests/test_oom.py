from pathlib import Path

import pytest

from maxbatch.meters import make_meter
from maxbatch.oom.evidence import find_evidence
from maxbatch.oom.explain import explain
from maxbatch.report import oom_text
from maxbatch.trial.outcome import judge, make_trial
from maxbatch.trial.watch import WorkerOutput
from maxbatch.worker.protocol import Done, Raised

POOL = (
    "ResourceExhaustedError: OOM when allocating tensor with shape[8,32,32,14] and type float on "
    "/job:localhost/replica:0/task:0/device:{}:0 by allocator {}"
)
CPU_POOL = POOL.format("CPU", "bfc_cpu_allocator_for_gpu")
GPU_POOL = POOL.format("GPU", "GPU_0_bfc")
GAVE_UP = (
    "Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.00GiB (rounded to 1073741824)"
)
WENT_ON = (
    "Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.00GiB with freed_by_count=0."
)
OP_FAILED = "W op_kernel.cc:1502] OP_REQUIRES failed at cwise_ops_common.cc:70 : "


def timed_out(log):
    return WorkerOutput(returncode=-9, killed="timeout", whole_log=log)


def raised(text, log=""):
    return WorkerOutput(raised=Raised([text]), whole_log=log)


def test_the_refused_tensor_is_read():
    refused = find_evidence(f"Graph execution error:\n\n{CPU_POOL}\n [[node]]").refused
    assert (refused.shape, refused.bytes) == ([8, 32, 32, 14], 8 * 32 * 32 * 14 * 4)


@pytest.mark.parametrize(("budget", "batch"), [(10**6, 8000), (10**12, 8)])
def test_a_logged_tensor_that_could_never_fit_is_the_one_named(budget, batch):
    output = raised(CPU_POOL, log=f"{CPU_POOL}\n{CPU_POOL.replace('[8,', '[8000,')}")
    assert judge(output, make_meter("cpu", "allocator", budget), Path()).refused.shape[0] == batch


@pytest.mark.parametrize(
    ("output", "device", "meter", "outcome"),
    [
        (raised(CPU_POOL), "cpu", "allocator", "oom"),
        (raised(GPU_POOL), "gpu", "allocator", "oom"),
        (raised(CPU_POOL), "gpu", "allocator", "error"),
        (raised("MemoryError: "), "cpu", "process", "oom"),
        (raised("MemoryError: "), "cpu", "allocator", "error"),
        (
            raised("ResourceExhaustedError: x.tfrecord; Too many open files"),
            "cpu",
            "allocator",
            "error",
        ),
        (raised("Cannot parse tensor from proto", log=GAVE_UP), "gpu", "allocator", "oom"),
        (raised("Cannot parse tensor from proto"), "gpu", "allocator", "error"),
        (raised("ValueError: bad shape", log=WENT_ON), "gpu", "allocator", "error"),
        (raised("ValueError: bad shape", log=GAVE_UP), "gpu", "allocator", "error"),
        (WorkerOutput(returncode=-6, whole_log="what():  std::bad_alloc"), "cpu", "process", "oom"),
        (
            WorkerOutput(returncode=-6, whole_log="Check failed: count > 0 (-5 vs. 0)"),
            "gpu",
            "allocator",
            "crash",
        ),
        (WorkerOutput(returncode=-11, whole_log=GAVE_UP), "gpu", "allocator", "oom"),
        (WorkerOutput(returncode=-11, whole_log=WENT_ON), "gpu", "allocator", "crash"),
        (timed_out(GAVE_UP), "gpu", "allocator", "timeout"),
        (timed_out(GPU_POOL), "gpu", "allocator", "timeout"),
        (timed_out(f"{GAVE_UP}\n{OP_FAILED}{GPU_POOL}\n{GAVE_UP}"), "gpu", "allocator", "oom"),
        (timed_out(OP_FAILED + CPU_POOL), "cpu", "allocator", "oom"),
        (timed_out(OP_FAILED + CPU_POOL), "gpu", "allocator", "timeout"),
        (timed_out(f"{GAVE_UP}\n{OP_FAILED}Not found: x"), "gpu", "allocator", "timeout"),
        (WorkerOutput(returncode=-9, killed="machine"), "cpu", "allocator", "crash"),
        (WorkerOutput(returncode=0, whole_log=CPU_POOL), "cpu", "allocator", "error"),
        (WorkerOutput(done=Done(), whole_log=GAVE_UP), "gpu", "allocator", "fit"),
        (WorkerOutput(done=Done(resident_peak=101)), "cpu", "process", "oom"),
        (WorkerOutput(done=Done(resident_peak=101)), "cpu", "allocator", "fit"),
    ],
)
def test_only_an_exhausted_budget_is_an_oom(output, device, meter, outcome):
    assert judge(output, make_meter(device, meter, 100), Path()).outcome == outcome


GPU = make_meter("gpu", "allocator", 2**30)
PYTORCH_WENT_ON = "The pool had refused a request."


@pytest.mark.parametrize(
    "error",
    [
        "UnknownError: CUDNN failed to allocate the scratch space for the runner or to find a",
        "OutOfMemoryError: Allocation on device ",
        'NVML_SUCCESS == r INTERNAL ASSERT FAILED at "/pytorch/c10/cuda/CUDACachingAllocator.cpp"',
        "RuntimeError: Allocation on device 0 would exceed allowed memory. (out of memory)",
    ],
)
def test_errors_that_only_memory_causes(error):
    assert judge(raised(error), GPU, Path()).outcome == explain([error]).verdict == "oom"


@pytest.mark.parametrize(
    ("error", "refusal"),
    [
        ("InternalError: Failed to call ThenRnnForward with model config: [rnn_mode", GAVE_UP),
        ("InternalError: Failed to call DoRnnBackward with model config: [rnn_mode", WENT_ON),
        (
            "NotFoundError: Autotuning failed for HLO: %a with error: No valid config found!",
            WENT_ON,
        ),
        ("UnknownError: Failed to determine best cudnn convolution algorithm for:", WENT_ON),
        ("NotFoundError: No algorithm worked!", WENT_ON),
        ("RuntimeError: GET was unable to find an engine to execute this", PYTORCH_WENT_ON),
        ("RuntimeError: FIND was unable to find an engine to execute this", PYTORCH_WENT_ON),
    ],
)
def test_errors_with_several_causes_are_ooms_only_after_a_refusal(error, refusal):
    def both(log):
        return judge(raised(error, log), GPU, Path()).outcome, explain([f"{log}\n{error}"]).verdict

    assert both(refusal) == ("oom", "oom")
    assert both("") == ("error", "ambiguous")
    assert both(f"{WENT_ON}\nLoaded runtime CuDNN library: 7.1.4") == ("error", "not_oom")


@pytest.mark.parametrize(
    ("size", "words"),
    [("1.76GiB", "for about 1.76 GiB was"), ("1889785610 bytes", "(1,889,785,610 bytes)")],
)
def test_a_request_over_the_pool_is_too_large_without_a_dump_and_as_exact_as_its_log(size, words):
    error = f"Autotuning failed: RESOURCE_EXHAUSTED: Out of memory while trying to allocate {size}."
    trial = make_trial(raised(error), GPU, [], Path())
    created = "Created device /job:localhost/replica:0/task:0/device:GPU:0 with 1024 MB memory: "
    for diagnosis in (trial.autopsy, explain([f"{created}\n{error}"]).autopsy):
        assert (diagnosis.cause, diagnosis.limit_bytes) == ("too_large", 2**30)
        assert words in oom_text.request(trial.refused, diagnosis)


COMPILED = "] Compiled __inference_step_7 1 times, compile time: 9 us"
REFUSED = f"] {GAVE_UP} from the lower end requested by op __inference_step_7"


@pytest.mark.parametrize(
    ("lines", "outcome"),
    [
        ([COMPILED, REFUSED], "oom"),
        ([REFUSED, COMPILED], "fit"),  # autotuning went on without it
        ([COMPILED, REFUSED, COMPILED.replace("1 times", "2 times")], "fit"),
    ],
)
def test_steps_that_end_well_are_an_oom_if_their_program_never_got_its_memory(lines, outcome):
    output = WorkerOutput(done=Done(), whole_log="\n".join(lines))
    assert judge(output, GPU, Path()).outcome == outcome
