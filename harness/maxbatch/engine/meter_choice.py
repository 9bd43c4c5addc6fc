"""Which meter each model gets: the allocator, unless trials or versions show it cannot serve."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from maxbatch.device.choose import Device
from maxbatch.environments import tensorflow
from maxbatch.frameworks import framework_named
from maxbatch.matrix.specs import EnvironmentSpec, ModelSpec
from maxbatch.meters import Meter, make_meter
from maxbatch.results.format import Environment, MeterName


@dataclass
class MeterChoice:
    device: Device
    asked: MeterName | None
    deciding: set[str] = field(default_factory=set)  # the environments that must share a meter
    reason: str = ""  # why every model has the process meter
    outside_pool: dict[str, str] = field(default_factory=dict)  # why a family of models has

    def meter(self, model: ModelSpec) -> Meter:
        pooled = not (model.command or self.reason or model.family in self.outside_pool)
        name = (self.asked or "allocator") if pooled else "process"
        return make_meter(self.device.kind, name, self.device.model_budget(model))

    @property
    def _is_free(self) -> bool:
        return not (self.asked or self.device.card or self.reason)

    def consider(self, environments: Iterable[tuple[EnvironmentSpec, Environment | None]]) -> None:
        for spec, record in environments:
            self.deciding.add(spec.name)
            if self._is_free and (reason := _why_no_pool(spec, record)):
                self.reason = f"{spec.name} {reason}"

    def note_ignored_cap(self, environment: str) -> bool:
        """Returns whether any model's meter changed."""
        if changes := self._is_free and environment in self.deciding:
            self.reason = f"{environment} ignores a cap on its CPU allocator"
        return changes

    def note_outside_pool(self, model: ModelSpec, reason: str) -> bool:
        if changes := bool(reason) and self._is_free and model.family not in self.outside_pool:
            self.outside_pool[model.family] = reason
        return changes


def _why_no_pool(spec: EnvironmentSpec, record: Environment | None) -> str | None:
    if record is None:  # not built in this run, so go by what it asks for
        has_packages = spec.pins or spec.user_managed or spec.lock
        framework = framework_named(spec.backend or ("tensorflow" if has_packages else None))
        return framework.why_no_cpu_pool(tensorflow.asked_version(spec))
    framework = framework_named(record.framework)
    # One that is unavailable is in no comparison.
    return (
        None if record.problem else framework.why_no_cpu_pool(framework.version_in(record.packages))
    )
