import pytest


def pytest_addoption(parser):
    parser.addoption("--tiny", action="store_true", help="run every workload once, at a tiny size")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    if not config.getoption("--tiny") and not config.option.benchmark_save:
        config.option.benchmark_autosave = "run"
