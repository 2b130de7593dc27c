import os
import pickle
import signal
import traceback

import numpy as np
import pytest

import tilefeed

ROWS, WIDTH = 2000, 24


@pytest.fixture(scope="session")
def rows():
    values = np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)
    values.flags.writeable = False
    return values


@pytest.fixture(scope="session")
def npy(rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "items.npy"
    np.save(path, rows)
    return path


@pytest.fixture(scope="session")
def packed(npy):
    path = npy.with_suffix(".tf")
    tilefeed.pack(npy, path)
    return path


@pytest.fixture
def table(packed):
    with tilefeed.open(packed, cache_bytes=0) as table:
        yield table


@pytest.fixture
def in_child():
    """Calls a function in a forked child, which may not hang, and returns its result."""

    def call(function):
        receive, send = os.pipe()
        if (child := os.fork()) == 0:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(60)
                with open(send, "wb") as pipe:
                    pickle.dump(function(), pipe)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        os.close(send)
        with open(receive, "rb") as pipe:
            result = pipe.read()
        assert os.waitpid(child, 0)[1] == 0
        return pickle.loads(result)

    return call


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return forbid_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return forbid_skips((yield))


def forbid_skips(report):
    """CI can install anything but a GPU."""
    is_excused = "needs an NVIDIA GPU" in str(report.longrepr)
    if report.skipped and not is_excused and os.environ.get("TILEFEED_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"may not be skipped: {report.longrepr}"
    return report
