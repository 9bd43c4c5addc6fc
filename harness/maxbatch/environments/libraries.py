"""Where a trial on a GPU finds its libraries and tools."""

from pathlib import Path

from maxbatch.environments.inventory import Inventory

# Containers and Colab put the driver here and name the folder in LD_LIBRARY_PATH.
_DRIVER_FOLDERS = ("/usr/local/nvidia/lib64", "/usr/local/nvidia/lib", "/usr/lib64-nvidia")


def library_folders(inventory: Inventory) -> list[Path]:
    """TensorFlow 2.16.1 and 2.21.0 do not find NVIDIA's wheels unless told where they are."""
    drivers = [Path(folder) for folder in _DRIVER_FOLDERS if Path(folder).is_dir()]
    return [*_in_wheels(inventory, "nvidia/*/lib"), *drivers]


def tool_folders(inventory: Inventory) -> list[Path]:
    """The wheel's ptxas goes ahead of the host's."""
    return _in_wheels(inventory, "nvidia/cuda_nvcc/bin")


def _in_wheels(inventory: Inventory, pattern: str) -> list[Path]:
    return [found for entry in inventory.path for found in sorted(Path(entry).glob(pattern))]
