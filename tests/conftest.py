import os
import shutil
import signal

import hypothesis
import pytest

from reference.spec import load_spec
from tests.support import judge
from tests.support.assignments import write_small_assignment
from tests.support.servers import Postgres, Redis, create_engine_from_url

# For the commands under test. Runaway kernels belong on a CPU device, even where the machine has a GPU.
os.environ["KERNELRANK_DEVICE"] = "cpu"
# A shell starts background jobs with SIGINT ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
hypothesis.settings.load_profile("ci")  # no random seed, no saved examples and no time limits

BROWSER_TIMEOUT_MS = 120_000
"""For every step and expectation, which may wait for a real grading on a busy machine."""


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="Run only the `any_device` tests, on the GPU.")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--gpu"):
        items[:] = [item for item in items if item.get_closest_marker("any_device")]


@pytest.fixture(scope="session")
def device(request):
    return "gpu" if request.config.getoption("--gpu") else "cpu"


@pytest.fixture(scope="session")
def small_assignment(tmp_path_factory):
    return write_small_assignment(tmp_path_factory.mktemp("assignments"))


@pytest.fixture(scope="session")
def spec(small_assignment):
    return load_spec(small_assignment)


@pytest.fixture(scope="session")
def data(tmp_path_factory, spec, device):
    """A data directory whose caches are filled for the small assignment."""
    data_directory = tmp_path_factory.mktemp("data")
    (data_directory / "input-secret").write_text("the same secret shapes in every run")
    judge.prepare_assignment(spec, data_directory, device)
    return data_directory


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def backend(request):
    return request.param


@pytest.fixture
def create_test_engine(request, tmp_path_factory):
    """A factory that returns an engine for a new database without tables on `backend`."""
    engines = []

    def create_engine(backend):
        url = request.getfixturevalue("postgres").create_database() if backend == "postgresql" else None
        engines.append(create_engine_from_url(url, tmp_path_factory.mktemp("database")))
        return engines[-1]

    yield create_engine
    for engine in engines:
        engine.dispose()


@pytest.fixture
def empty(backend, create_test_engine):
    return create_test_engine(backend)


@pytest.fixture
def browser():
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Chromium is missing. `kernelrank install-deps --tests` installs it."
    expect.set_options(timeout=BROWSER_TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        browser.on("context", lambda context: context.set_default_timeout(BROWSER_TIMEOUT_MS))
        yield browser
