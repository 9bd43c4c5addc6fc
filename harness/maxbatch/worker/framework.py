"""What the worker asks of a framework. As it stands, this class is the absence of one."""

from typing import Any, Dict, Optional

from .protocol import Request


class Framework:
    keras: Any = None

    def __init__(self, request: Request) -> None:
        """Starts the framework, held to the budget."""

    def facts(self) -> Dict[str, str]:
        """Settings that can change a result without anyone having chosen them."""
        return {}

    def allocate(self, size: int) -> None:
        """Take `size` bytes from the pool and give them back."""
        raise NotImplementedError("this environment has no framework with a memory pool")

    def finish(self, result: Any) -> None:
        """Return once the step that gave `result` has really run."""

    def current(self) -> Optional[int]:
        """What the pool has in use now, where it can tell."""
        return None

    def peak(self) -> Optional[int]:
        """The most that the pool has had in use, where it can tell."""
        return None

    def reset_peak(self) -> bool:
        """Start the peak again from what is in use now. Returns whether it could."""
        return False

    def pool_used(self) -> Optional[bool]:
        """Whether the model took anything from the pool, where it can tell."""
        return None
