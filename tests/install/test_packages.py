"""CPack's packages, and a build through FetchContent. scripts/test-package.sh runs these."""

import os
import re
import shlex

import pytest
from using import BUILD, SOURCE, build_and_train, dynamic_entries, library_folder, run

pytestmark = pytest.mark.skipif(
    not os.environ.get("INGOT_TEST_THOROUGH"), reason="slow: set INGOT_TEST_THOROUGH"
)


def pack(generator, folder, pattern):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", generator, "-B", folder)
    (package,) = folder.glob(pattern)
    return package


def assert_works(prefix, folder):
    assert run(prefix / "bin/ingot", "--version").startswith("ingot ")
    run(prefix / "bin/ingot", "demo", "--steps", "3")
    build_and_train(folder, f"-DCMAKE_PREFIX_PATH={prefix}")


def test_the_tarball(tmp_path):
    archive = pack("TGZ", tmp_path, "*.tar.gz")
    run("tar", "-xf", archive, "-C", tmp_path)
    assert_works(tmp_path / archive.name.removesuffix(".tar.gz"), tmp_path)


def test_the_deb(tmp_path):
    package = pack("DEB", tmp_path, "*.deb")
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    prefix = tmp_path / "root/usr"

    depends = re.findall(r"(?:^|, )([^ ,\n]+)", run("dpkg-deb", "--field", package, "Depends"))
    architecture = run("dpkg", "--print-architecture").strip()
    brought = run("dpkg", "--listfiles", *(f"{name}:{architecture}" for name in depends))
    for binary in prefix / "bin/ingot", *library_folder(prefix).glob("*.so"):
        for needed in dynamic_entries(binary, "NEEDED"):
            assert "ingot" in needed or f"/{needed}\n" in brought
    assert "libcurl4" in run("dpkg-deb", "--field", package, "Recommends")
    run("apt-get", "install", "--simulate", package)

    for path in "man/man1/ingot.1.gz", "doc/ingot/copyright", "zsh/vendor-completions/_ingot":
        assert (prefix / "share" / path).is_file()
    assert_works(prefix, tmp_path)


def test_fetch_content(tmp_path):
    """Of the last commit, since that is what git gives."""
    commit = run("git", "-C", SOURCE, "rev-parse", "HEAD").strip()
    options = shlex.split(os.environ.get("CMAKE_FLAGS", ""))
    build = build_and_train(tmp_path, f"-DURL={SOURCE.as_uri()}", f"-DCOMMIT={commit}", *options)
    made = [path.name for path in (build / "_deps/ingot-build").rglob("*") if path.is_file()]
    assert "libingot.a" in made
    assert not {"ingot", "tutorial", "libingot.so", "test_ops"} & set(made)
