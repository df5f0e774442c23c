"""What every test shares: a plain environment, both event loops, Hypothesis profiles, and no skips under CI."""

import os
import shutil
import signal
import sysconfig
import tempfile

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests import spec_data

untimed = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow], "print_blob": True}
settings.register_profile("ci", derandomize=True, database=None, **untimed)
settings.register_profile("long", settings.get_profile("default"), max_examples=5000, derandomize=False, **untimed)
settings.register_profile("brief", settings.get_profile("ci"), max_examples=10)  # for the other Pythons
PROFILE = os.environ.get("SANSMCP_HYPOTHESIS") or "ci"
settings.load_profile(PROFILE)
if PROFILE != "long" and hasattr(providers, "_get_local_constants"):
    # Hypothesis also draws the constants of whichever of our modules are loaded. That depends on the tests that a
    # worker has run before, so a seed alone would not fix the examples. It has no setting for this.
    providers._get_local_constants = lambda none=providers._local_constants: none


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Set before collection, so that fixtures of any scope and all child processes see it."""
    config.addinivalue_line("markers", "outside(name): reads optional data from outside the repository")
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    for name in list(os.environ):
        if name.lower() in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
            environment.delenv(name)
    data = tempfile.mkdtemp(prefix="sansmcp-data-")
    config.add_cleanup(lambda: shutil.rmtree(data))
    environment.setenv("XDG_DATA_HOME", data)
    environment.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:  # as in a background job, whose children would ignore it too
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if PROFILE == "long" and config.getoption("timeout") is None:
        config.option.timeout = 0


def pytest_collection_modifyitems(config, items):
    kept, dropped = [], []
    for item in items:
        has_data = all(spec_data.outside(*mark.args) for mark in item.iter_markers("outside"))
        (kept if has_data else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def pytest_terminal_summary(terminalreporter):
    if lacking := spec_data.not_run():
        terminalreporter.write_line(f"Not run, for lack of data (see tests/spec_data.py): {'; '.join(lacking)}.")


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


def _fail_skip_under_ci(report):
    """CI installs all that the tests need, so a skip there means that something went untested."""
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"No test may skip under CI. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_skip_under_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_skip_under_ci((yield))
