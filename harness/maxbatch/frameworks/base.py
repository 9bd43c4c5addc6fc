"""What is asked of a framework. As it stands, this class is the absence of one."""

from collections.abc import Mapping

XLA_RAN = "Compiled cluster using XLA"
NO_XLA_AUTOTUNING = "--xla_gpu_autotune_level=0"

Texts = Mapping[str, str]


class Framework:
    name = ""
    label = ""
    distributions: tuple[str, ...] = ()  # every name under which its module is published
    companions: tuple[str, ...] = ()  # packages that are released with it, and go where it goes
    brings_cuda = False  # its own wheels choose CUDA
    forks = False  # importing it starts no device, so trials can be forked from one import
    gpu_log_variables: Texts = {}  # what makes its log tell `settings` enough
    refused_switches: tuple[str, ...] = ()
    workspace_variable = ""  # in MiB
    # The variable that chooses the allocator, its value for CUDA's own pool, and the default.
    allocator = "", "", ""

    def version_in(self, packages: Texts) -> str | None:
        return next((packages[name] for name in self.distributions if name in packages), None)

    def requirements(self, device: str) -> list[str]:
        """What an environment that asks for it gets with it."""
        return []

    def why_no_cpu_pool(self, version: str | None) -> str | None:
        return (
            f"has {self.label}, which keeps no pool on a CPU" if self.name else "has no TensorFlow"
        )

    def can_skip_allocator_retry(self, packages: Texts) -> bool:
        return False

    def can_record(self, packages: Texts) -> bool:
        """Whether it has an instrument that reports what it allocates."""
        return bool(self.name)

    def switch_variables(self, switches: Texts, packages: Texts) -> dict[str, str]:
        """Those for a GPU. The worker sets XLA and the precision, through Keras."""
        variables = {}
        if switches.get("autotune") == "off":
            variables = {"TF_CUDNN_USE_AUTOTUNE": "0", "XLA_FLAGS": NO_XLA_AUTOTUNING}
        if "workspace" in switches and self.workspace_variable:
            variables[self.workspace_variable] = switches["workspace"].removesuffix("MiB")
        if switches.get("allocator") == "cuda_malloc_async" and self.name:
            variables[self.allocator[0]] = self.allocator[1]
        return variables

    def smaller_card_variables(self, share: float, packages: Texts) -> dict[str, str]:
        """Those that make it plan as if the card had only this share of its memory."""
        return {}

    def compilation_cache(self, folder: str, variables: Texts, packages: Texts) -> dict[str, str]:
        """The variables that keep XLA's programs in `folder`, if that cannot change a result."""
        return {}

    def ran_xla(self, log: str) -> bool:
        return XLA_RAN in log

    def autotunes(self, switches: Texts, variables: Texts, log: str) -> bool:
        if self.ran_xla(log):
            return NO_XLA_AUTOTUNING not in variables.get("XLA_FLAGS", "")
        return variables.get("TF_CUDNN_USE_AUTOTUNE", "1").lower() not in ("0", "false")

    def settings(self, device: str, switches: Texts, variables: Texts, log: str) -> dict[str, str]:
        """What was in force in a trial, whether a switch, a variable or a default set it."""
        found = {"XLA": "on" if self.ran_xla(log) else "off"} if self.name else {}
        if device == "cpu" or not self.name:
            return found
        workspace = variables.get(self.workspace_variable)
        return found | {
            "autotuning": "on" if self.autotunes(switches, variables, log) else "off",
            "workspace": f"{workspace} MiB" if workspace else "default",
            "allocator": variables.get(self.allocator[0], self.allocator[2]),
        }
