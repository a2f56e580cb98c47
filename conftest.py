import pytest


@pytest.fixture(autouse=True)
def _folder_for_doctests(doctest_namespace, tmp_path):
    doctest_namespace["folder"] = tmp_path
