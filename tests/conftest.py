import pytest
import support
import torch
from hypothesis import HealthCheck, settings

from exportsafe.patterns import catalogue

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption(
        "--provider", default="CPUExecutionProvider", help="runs the round trips; must be usable"
    )


def pytest_configure(config):
    support.PROVIDERS[:] = [config.getoption("--provider")]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def own_catalogue(monkeypatch):
    """A pattern that one test creates is gone for the next."""
    monkeypatch.setattr(catalogue, "_PATTERNS", catalogue.catalogue())
