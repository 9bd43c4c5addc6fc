"""One line of a lock."""

from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

CONTENT = "  # content "


@dataclass(frozen=True)
class LockedPackage:
    line: str  # as uv takes it
    name: str = ""  # none for an option, or for a folder that is given by its path alone
    version: str = ""  # none for a package from a source
    address: str = ""  # the folder, wheel or URL of a package from a source
    content: str = ""  # the digest of a source on this disk

    @classmethod
    def parse(cls, text: str) -> "LockedPackage":
        line, _, content = text.partition(CONTENT)
        name, named, address = line.removeprefix("-e ").rpartition(" @ ")
        try:
            requirement = Requirement(name if named else line)
        except InvalidRequirement:
            return cls(line, address="" if line.startswith("--") else address, content=content)
        pins = [each.version for each in requirement.specifier if each.operator == "=="]
        name = canonicalize_name(requirement.name)
        return cls(line, name, "".join(pins[:1]), address if named else "", content)


def parse_lock(lock: str) -> list[LockedPackage]:
    return [LockedPackage.parse(line) for line in lock.splitlines()]
