"""The shape of a matrix file, before its lists are expanded."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationError

from maxbatch.errors import suggest
from maxbatch.frameworks import FRAMEWORKS
from maxbatch.matrix import values
from maxbatch.matrix.document import Place, Where
from maxbatch.matrix.specs import DeviceChoice
from maxbatch.results.format import MeterName, MetricName


@dataclass(frozen=True)
class Axis:
    """One value, or a list of them to expand."""

    options: tuple[Any, ...]
    listed: bool


def _axis(parse: Callable[[Any], Any]) -> PlainValidator:
    def validate(value: Any) -> Axis:
        if not isinstance(value, list):
            return Axis((parse(value),), listed=False)
        if not value:
            raise ValueError("is an empty list. Give it a value, or remove it")
        seen: dict[str, Any] = {}
        for option in map(parse, value):
            if repr(option) in seen:
                raise ValueError(f"lists '{option}' twice. Remove one")
            seen[repr(option)] = option
        # [[228, 304]] is how one writes a single value that is a list.
        return Axis(tuple(seen.values()), listed=len(value) > 1 or not isinstance(value[0], list))

    return PlainValidator(validate)


def _choice(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if values.word(value) not in choices:
            raise ValueError(f"'{value}' is not known. {suggest(value, choices)}")
        return values.word(value)

    return parse


def _variable(value: Any) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", values.text(value), re.ASCII):
        raise ValueError(f"'{value}' is not a variable's name, such as DATA_DIR")
    return str(value)


def _requirement(value: Any) -> str:
    try:
        return str(Requirement(values.text(value)))
    except InvalidRequirement:
        raise ValueError(f"'{value}' is not a requirement such as numpy==1.26.4") from None


def _packages(value: Any) -> dict[str, Any]:
    """A plain list of requirements becomes a mapping from each of them to nothing."""
    if isinstance(value, dict):
        return value
    return dict.fromkeys(map(_requirement, _listed(value)))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _command(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not value:
        raise ValueError('takes a list, such as [python, train.py, --batch, "{batch}"]')
    return _arguments(value)


def _arguments(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise ValueError("takes a list, such as [--data, small]")
    if any(isinstance(argument, dict) for argument in value):
        raise ValueError('needs quotes around an argument with braces, as in "{batch}"')
    return tuple(map(values.text, value))


def _optional_text(value: Any) -> str:
    return "" if value is None else values.text(value)


_PRECISIONS = "float32", "mixed_float16", "mixed_bfloat16"
_Mapping = BeforeValidator(lambda value: {} if value is None else value)
_Texts = Annotated[Axis | None, _axis(values.text)]
_Text = Annotated[str | None, PlainValidator(values.text)]
_Whole = Annotated[int, PlainValidator(values.whole)]
_Variable = Annotated[str, PlainValidator(_variable)]
_Names = Annotated[list[Annotated[str, PlainValidator(values.text)]], BeforeValidator(_listed)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid")


class EnvironmentEntry(Section):
    tensorflow: _Texts = None
    keras: _Texts = None
    torch: _Texts = None
    jax: _Texts = None
    ref: _Texts = None
    python: Annotated[Axis | None, _axis(values.python)] = None
    backend: Annotated[Axis | None, _axis(_choice(*FRAMEWORKS))] = None
    cuda: Annotated[Axis | None, _axis(values.dotted)] = None
    cudnn: Annotated[Axis | None, _axis(values.dotted)] = None
    cuda_home: _Texts = None
    cudnn_home: _Texts = None
    xla: Annotated[Axis | None, _axis(values.switch)] = None
    autotune: Annotated[Axis | None, _axis(values.switch)] = None
    workspace: Annotated[Axis | None, _axis(values.workspace)] = None
    allocator: Annotated[Axis | None, _axis(_choice("default", "cuda_malloc_async"))] = None
    precision: Annotated[Axis | None, _axis(_choice(*_PRECISIONS))] = None
    as_of: Annotated[Axis | None, _axis(values.day)] = None
    requirements: _Texts = None
    project: _Texts = None
    interpreter: _Texts = None
    packages: Annotated[
        dict[Annotated[str, PlainValidator(_requirement)], Annotated[Axis, _axis(_optional_text)]],
        BeforeValidator(_packages),
    ] = {}
    env: Annotated[dict[_Variable, Annotated[Axis, _axis(_optional_text)]], _Mapping] = {}


class ModelEntry(Section):
    use: _Texts = None
    command: Annotated[tuple[str, ...] | None, PlainValidator(_command)] = None
    args: Annotated[tuple[str, ...], PlainValidator(_arguments)] = ()
    batch_name: _Text = None
    memory: Annotated[Axis | None, _axis(values.memory)] = None
    params: Annotated[dict[str, Annotated[Axis, _axis(lambda value: value)]], _Mapping] = {}
    measure: Annotated[
        list[Annotated[MetricName, PlainValidator(_choice(*get_args(MetricName)))]],
        BeforeValidator(_listed),
        Field(min_length=1),
    ] = ["max"]
    search: Annotated[str, PlainValidator(values.text)] = "batch"
    step: _Whole = 1
    limit: _Whole = 65536
    timeout: Annotated[float, PlainValidator(values.seconds)] = 600
    duration: Annotated[float, PlainValidator(values.seconds)] = 20
    steps: Annotated[int | None, PlainValidator(values.whole)] = None
    require: Annotated[int | None, PlainValidator(values.whole)] = None
    compare: _Text = None


class Exclusion(Section):
    environment: _Names = []
    model: _Names = []


class MatrixFile(Section):
    device: Annotated[DeviceChoice, PlainValidator(_choice(*get_args(DeviceChoice)))] = "auto"
    memory: Annotated[Axis | None, _axis(values.memory)] = None
    meter: Annotated[MeterName | None, PlainValidator(_choice(*get_args(MeterName)))] = None
    threads: Annotated[_Whole, Field(le=1024)] = 1
    baseline: _Text = None
    resolution: Annotated[float | int, PlainValidator(values.resolution)] = 0.02
    threshold: Annotated[float, PlainValidator(values.share)] = 0.05
    as_of: Annotated[str | None, PlainValidator(values.day)] = None
    pass_env: Annotated[list[_Variable], BeforeValidator(_listed)] = []
    environments: Annotated[dict[str, Annotated[EnvironmentEntry, _Mapping]], Field(min_length=1)]
    models: Annotated[dict[str, Annotated[ModelEntry, _Mapping]], Field(min_length=1)]
    exclude: Annotated[list[Exclusion], BeforeValidator(_listed)] = []


_SECTIONS = {"environments": EnvironmentEntry, "models": ModelEntry, "exclude": Exclusion}


def validate(data: Any, top: Place) -> MatrixFile:
    if not isinstance(data, dict):
        top.fail("a matrix is a mapping with 'environments' and 'models' in it.")
    try:
        return MatrixFile.model_validate(data)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is what to report.
        first = min(error.errors(include_input=False), key=lambda e: e["type"] != "extra_forbidden")
        where = tuple(part for part in first["loc"] if part != "[key]")
        top.at(*where).fail(_explain(where, first["type"], first["msg"]))


def _explain(where: Where, kind: str, message: str) -> str:
    key = next(part for part in reversed(where) if isinstance(part, str))
    if kind == "extra_forbidden":
        section: Any = _SECTIONS[str(where[0])] if len(where) > 1 else MatrixFile
        return f"unknown key '{key}'. {suggest(key, section.model_fields)}"
    if kind == "missing":
        return f"'{key}' is missing. Add it, with at least one entry."
    if kind == "too_short":
        return f"'{key}' is empty. Give it at least one entry."
    if kind in ("dict_type", "model_type"):
        return f"'{key}' takes a mapping. Write 'name: value' lines, indented under it."
    message = message.removeprefix("Value error, ")
    return f"{key}: {message}{'' if message.endswith(('.', '?')) else '.'}"
