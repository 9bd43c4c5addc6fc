"""What looks secret. Nothing relies on this to keep text private: see publish/export.py."""

import re

_SECRET_NAME = re.compile(
    r"(token|secret|passw(or)?d|passphrase|credentials?|api_?keys?|cookie|authorization)(?![a-z])"
    r"|(?<![a-z])(key|pass|pwd?|auth|pat|dsn|webhook|private)(?![a-z])",
    re.IGNORECASE,
)
# A tokenizer's special tokens, and the keys of a data set or of a random generator.
_PLAIN_NAME = re.compile(
    r"(pad|[be]os|unk|mask|cls|sep)_token|(label|image|text|input|target|sort|p?rng)_key", re.I
)
KNOWN_TOKEN = re.compile(r"\b(gh[pousr]_|github_pat_|glpat-|hf_|pypi-|sk-|AKIA|AIza)[\w-]{16,}")


def looks_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return bool(_SECRET_NAME.search(words)) and not _PLAIN_NAME.fullmatch(words)
