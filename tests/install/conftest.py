import pytest

pytest.register_assert_rewrite("using")

from using import BUILD, run  # noqa: E402


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """Installed in one place and then moved, so that every test shows it to be relocatable."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")
