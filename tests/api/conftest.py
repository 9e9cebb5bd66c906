import pytest
from browser import Tab, launch


@pytest.fixture(scope="module")
def chromium():
    with launch() as browser:
        yield browser


@pytest.fixture
def visit(chromium, start):
    """Opens a view in a new tab. It depends on `start` so that tabs close before their appliances end."""
    tabs = []

    def visit(appliance, view="/", expected_error=None, **options):
        tab = Tab(chromium, appliance.url, **options)
        tabs.append((tab, expected_error))
        tab.page.goto(view if "://" in view else appliance.url + view)
        return tab.page

    yield visit
    for tab, expected_error in tabs:
        tab.close(expected_error)
