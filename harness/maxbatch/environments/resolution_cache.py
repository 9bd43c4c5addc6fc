"""Remembers resolutions, so that a resumed run keeps its packages and needs no index."""

import contextlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from maxbatch import __version__
from maxbatch.environments.compatibility import is_blackwell
from maxbatch.environments.indexes import index_identity
from maxbatch.environments.releases import resolutions_folder
from maxbatch.environments.resolve import Lock, Resolver
from maxbatch.locks import lock
from maxbatch.matrix.specs import EnvironmentSpec
from maxbatch.results.digest import digest, private_digest
from maxbatch.results.store import write_whole

_STORED = TypeAdapter(tuple[Lock, str])  # with a digest of its lines, which shows any damage


def resolve_once(
    resolver: Resolver, spec: EnvironmentSpec, family: Sequence[EnvironmentSpec], python: Path
) -> Lock:
    sources = any(pin.source or "://" in (pin.requirement or "") for pin in spec.pins)
    if spec.requirements or sources:  # these can change on disk, under the same request
        return resolver.resolve(spec, family, python)
    libraries = spec.backend, spec.cuda, spec.cudnn, spec.cuda_home, spec.cudnn_home
    asked = spec.pins, spec.as_of, [sibling.pins for sibling in family], libraries
    card = resolver.card and (
        resolver.card.capability,
        resolver.card.driver,
    )  # PyTorch's goes by it
    has_torch = spec.pin("torch") or spec.backend == "torch"
    device = resolver.device, card if has_torch else is_blackwell(resolver.card)
    request = asked, python, device, index_identity(resolver.folder), __version__
    for_ever = resolutions_folder() / f"{private_digest(request)}.json"
    for_this_run = resolutions_folder() / f"{private_digest(request, resolver.now)}.json"
    for file in (for_this_run, for_ever):
        with contextlib.suppress(OSError, ValidationError):
            found, check = _STORED.validate_json(file.read_bytes())
            if check == digest(found.lines):
                return found
    found = resolver.resolve(spec, family, python)
    exact = all(pin.is_exact for s in family for pin in s.pins if pin.version)
    settled = found.as_of is not None and found.as_of < resolver.now and (exact or spec.as_of)
    text = _STORED.dump_json((found, digest(found.lines))).decode()
    with lock(resolutions_folder() / ".lock"):
        write_whole(for_ever if settled else for_this_run, text)
    return found


def forget_all() -> None:
    shutil.rmtree(resolutions_folder(), ignore_errors=True)
