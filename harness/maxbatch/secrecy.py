"""What looks secret. Nothing relies on this to keep text private: see publish/export.py."""

import re

_SECRET_NAME = re.compile(
    r"(token|secret|passw(or)?d|passphrase|credentials?|api_?keys?|cookie|authorization)(?![a-z])"
    r"|(?<![a-z])(key|pass|pwd?|auth|pat|dsn|webhook|private)(?![a-z])",
    re.IGNORECASE,
)
KNOWN_TOKEN = re.compile(r"\b(gh[pousr]_|github_pat_|glpat-|hf_|pypi-|sk-|AKIA|AIza)[\w-]{16,}")


def looks_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)))
