"""`nox -s releases`: the newest patch of every TensorFlow minor builds and passes a trial."""

import shutil

import pytest

MINORS = [*(f"1.{minor}" for minor in range(11, 16)), *(f"2.{minor}" for minor in range(23))]


@pytest.mark.parametrize("minor", MINORS)
def test_release(work, minor):
    models = "{pixelshuffler: {limit: 1, params: {size: 16, width: 2}}}"
    work.write(
        "m.yaml", f"device: cpu\nenvironments: {{a: {{tensorflow: {minor}}}}}\nmodels: {models}"
    )
    cache = work.folder.parent / "cache"  # each is over a gigabyte, so none is kept
    try:
        results = work.sweep(MAXBATCH_CACHE=str(cache), UV_CACHE_DIR=str(cache / "uv"))
    finally:
        shutil.rmtree(cache)
    environment, cell = results["environments"]["a"], results.cell("pixelshuffler@a")
    version = environment["facts"]["tensorflow"]
    print(version, environment["python"], cell["meter"], cell["trials"][0]["peak_bytes"])
    assert version.startswith(f"{minor}.")
    assert cell["status"] == "at_limit"
    assert cell["meter"] == ("process" if minor in ("1.11", "1.12") else "allocator")
