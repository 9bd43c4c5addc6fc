"""Started by path. Prints this Python's version and packages as JSON, and imports none of them."""

import glob
import hashlib
import json
import os
import platform
import re
import sys
from typing import Dict, Iterator, List, Tuple


def read(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read()


def distributions(folder: str) -> Iterator[Tuple[str, str, bytes]]:
    """Name, version, and the hashes of its files, which tell two builds of one version apart."""
    for info in sorted(glob.glob(os.path.join(glob.escape(folder), "*.*-info"))):
        metadata = read(info + "/METADATA") or read(info + "/PKG-INFO") or read(info)
        name, version = (
            re.search(rb"^%b: *(\S+)" % key, metadata, re.M) for key in (b"Name", b"Version")
        )
        if name and version:
            canonical = re.sub(r"[-_.]+", "-", name.group(1).decode()).lower()
            yield canonical, version.group(1).decode(), read(info + "/RECORD")


def top_modules(record: bytes) -> List[str]:
    """None for a package with a .pth file, which acts without being imported."""
    if re.search(rb"^[^/,]+\.pth,", record, re.M):
        return []
    names = re.findall(rb"^(\w+)(?:[/.][^,]*)?\.(?:py|so),", record, re.M)
    return sorted({name.decode() for name in names})


def main() -> None:
    packages: Dict[str, str] = {}
    modules: Dict[str, List[str]] = {}
    compiled: List[str] = []
    files = hashlib.sha256()
    for folder in sys.path[1:]:
        for name, version, record in distributions(folder):
            packages.setdefault(name, version)  # the first on the path is the one imported
            modules.setdefault(name, top_modules(record))
            compiled += [name] if b".so," in record else []
            files.update(record)
    answer = {
        "python": platform.python_version(),
        "packages": packages,
        "files": files.hexdigest(),
        "path": sys.path[1:],
        "modules": modules,
        "compiled": compiled,
    }
    print("\n" + json.dumps(answer))


if __name__ == "__main__":
    main()
