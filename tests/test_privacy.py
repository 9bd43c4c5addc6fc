import socket
from pathlib import Path

import pytest

from maxbatch.results.scrub import Scrubber, looks_secret
from support import HERE

MODEL = """
import os, socket

def build(batch, folder, api_key):
    print(os.environ, api_key, "https://ci:s3cr3tpw@example.org/simple?signature=abcd1234")
    if batch > 2:
        raise OSError(f"{os.getcwd()} {folder} {socket.gethostname()} {os.getenv('USER')}", api_key)
    if batch > 1:
        os._exit(1)
    return list
"""


@pytest.mark.parametrize("largest", [2, 3])
def test_nothing_private_is_written(work, largest):
    home = work.folder.parent / "home" / "zelda"
    work.write("m.py", MODEL if largest == 2 else MODEL.replace("batch > 1", "False"))
    work.write(
        "m.yaml",
        f"""
        device: cpu
        pass_env: [HF_TOKEN, DATA_DIR]
        environments:
          e: {{{HERE}, env: {{DB_PASSWORD: tr0ub4dor}}}}
        models:
          m: {{use: m.py, limit: {largest}, params: {{folder: {home}/x, api_key: k3yk3yk3y}}}}
        """,
    )
    results = work.sweep(
        HOME=str(home), USER="zelda", HF_TOKEN="t0k3nt0k3n", DATA_DIR=f"{home}/data"
    )
    assert results.cell("m@e")["status"] == "limited"
    assert results["environments"]["e"]["variables"]["DATA_DIR"] == "~/data"
    written = "".join(file.read_text() for file in (work.folder / "out").iterdir())
    private = ["zelda", "t0k3nt0k3n", "tr0ub4dor", "k3yk3yk3y", "s3cr3tpw", "abcd1234"]
    private += [str(work.folder.parent), work.folder.name]
    assert [word for word in private if word in written] == []
    assert (
        "&lt;host&gt; &lt;user&gt;" if largest == 3 else "&lt;secret&gt;@example.org"
    ) in written


def test_a_common_word_as_a_name_does_not_harm_the_results(monkeypatch):
    monkeypatch.setenv("USER", "jupyter")
    monkeypatch.setattr(socket, "gethostname", lambda: "gpu1.lab.example")
    scrubber = Scrubber({Path("/srv/job"): "<matrix>"})
    assert (
        scrubber.lock("jupyter==1.0\nx @ file:///srv/job/x\n")
        == "jupyter==1.0\nx @ file://<matrix>/x\n"
    )
    assert (
        scrubber.text("gpu1, gpu12, /srv/jobs, jupyter_data")
        == "<host>, gpu12, /srv/jobs, <user>_data"
    )


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "apikey", "GH_PAT"]
)
def test_secret_names(name):
    assert looks_secret(name)


@pytest.mark.parametrize(
    "name", ["TOKENIZERS_PARALLELISM", "max_tokens", "PWD", "PATH", "keypoints"]
)
def test_plain_names(name):
    assert not looks_secret(name)
