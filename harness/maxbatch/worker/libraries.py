"""The CUDA libraries that this process has really loaded. The driver's own are left out."""

import os
import re
from typing import List

_CUDA = re.compile(
    r"lib(cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|cupti|nccl|nvrtc|nvJitLink|nvshmem)"
    r"[\w-]*\.so"
)


def loaded_libraries() -> List[str]:
    with open("/proc/self/maps", "rb") as maps:
        paths = {os.fsdecode(line.split(None, 5)[-1].rstrip(b"\n")) for line in maps}
    return sorted(path for path in paths if _CUDA.match(os.path.basename(path)))
