"""The installed libraries and headers, and Ingot inside another project."""

import json
import re

import pytest
from using import (
    BUILD,
    CC,
    CXX,
    SOURCE,
    assert_learns,
    build_and_train,
    configure,
    copy_program,
    dynamic_entries,
    library_folder,
    run,
    symbols,
)

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Wundef", "-Werror"]


def header_text(prefix):
    return "".join(header.read_text() for header in (prefix / "include/ingot").iterdir())


def test_exactly_the_declared_functions_are_exported(prefix):
    declared = re.findall(r"^INGOT_API[^(;]*\b(ingot_\w+)\(", header_text(prefix), re.MULTILINE)
    core, rest = (
        symbols(library_folder(prefix) / name, "--dynamic")
        for name in ("libingot_core.so", "libingot.so")
    )
    assert not core & rest
    # The rest of the library calls a few functions of the core that are no part of the API.
    private = {name for name in core if name.startswith("ingot_private_")}
    assert core | rest == {*declared, *private}
    called = run("nm", "--dynamic", "--undefined-only", library_folder(prefix) / "libingot.so")
    assert private <= set(called.split()), "the core exports what nothing calls"


def test_static_libraries_keep_to_two_prefixes(prefix):
    for name in "libingot_core.a", "libingot.a":
        defined = symbols(library_folder(prefix) / name, "--extern-only")
        assert defined
        assert [symbol for symbol in defined if not symbol.startswith(("ingot_", "ig_"))] == []


def test_sonames_and_what_the_core_needs(prefix):
    core, rest = (library_folder(prefix) / name for name in ("libingot_core.so", "libingot.so"))
    assert dynamic_entries(core, "SONAME") == ["libingot_core.so.0"]
    assert dynamic_entries(rest, "SONAME") == ["libingot.so.0"]
    for needed in dynamic_entries(core, "NEEDED"):
        assert re.match(r"lib(c|m|dl|pthread|gcc_s)\.so|ld-", needed)
    assert not any("curl" in needed for needed in dynamic_entries(rest, "NEEDED"))


def test_no_package_file_names_a_folder_of_the_build(prefix):
    for path in [*prefix.rglob("*.pc"), *prefix.rglob("*.cmake")]:
        for folder in SOURCE, BUILD, prefix.parent:
            whole = rf"""([\s"';=:,]|-[IL]){re.escape(str(folder))}(?![\w.-])"""
            assert not re.search(whole, path.read_text()), path


def test_programs_train_through_the_cmake_package(prefix, tmp_path):
    build = build_and_train(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", "-DCOMPONENTS=static")
    assert_learns(build / "train_static")
    assert "libingot.so.0" in dynamic_entries(build / "train", "NEEDED")
    assert not any("ingot" in name for name in dynamic_entries(build / "train_static", "NEEDED"))


def test_the_shared_libraries_need_no_other_package(prefix, tmp_path):
    absent = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("ZLIB", "PkgConfig")]
    configure(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", *absent)
    run("pkg-config", "--cflags", "ingot", PKG_CONFIG_LIBDIR=f"{library_folder(prefix)}/pkgconfig")


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(("package", "source"), [("ingot-core", "tutorial"), ("ingot", "train")])
def test_programs_train_through_pkg_config(prefix, tmp_path, package, source, static):
    libraries = library_folder(prefix)
    asked = ["--cflags", "--libs", *["--static"] * static, package]
    flags = run("pkg-config", *asked, PKG_CONFIG_PATH=f"{libraries}/pkgconfig").split()
    if static:
        flags = [re.sub(r"^-l(ingot.*)", r"-l:lib\1.a", flag) for flag in flags]
    run(CC, copy_program(tmp_path) / f"{source}.c", "-o", tmp_path / "made", *flags)
    assert_learns(tmp_path / "made", LD_LIBRARY_PATH="" if static else str(libraries))


@pytest.mark.parametrize("standard", ["c99", "c11", "c++17", "c++20"])
def test_every_header_and_macro_compiles_without_a_warning(prefix, standard):
    cpp = "+" in standard
    compiler = [CXX, "-xc++", "-Wold-style-cast"] if cpp else [CC, "-xc"]
    compiler += [f"-std={standard}", *STRICT, f"-I{prefix}/include", "-fsyntax-only"]
    headers = sorted((prefix / "include/ingot").iterdir())
    run(*compiler, *headers)

    declaring = {"INGOT_API", "INGOT_BEGIN_DECLS", "INGOT_END_DECLS"}
    declaring |= {"INGOT_RESERVED", "INGOT_RESERVED_LESS"}
    macros = re.findall(r"^#define (INGOT_\w+)(\(?)", header_text(prefix), re.MULTILINE)
    uses = [
        f"(void)({name}{'(n, 1)' if takes_list else ''});"
        for name, takes_list in macros
        if not name.endswith(("_", "_H")) and name not in declaring
    ]
    assert len(uses) > 8
    body = "\n".join(uses)
    run(*compiler, "-", stdin=f"#include <ingot/ingot.h>\nvoid use(int n) {{ {body} }}\n")
    if cpp:
        run(*compiler, SOURCE / "tests/install/program/train.cpp")


def test_one_header_includes_all(prefix):
    whole = (prefix / "include/ingot/ingot.h").read_text()
    for header in (prefix / "include/ingot").iterdir():
        assert header.name == "ingot.h" or f'"ingot/{header.name}"' in whole


def test_a_parent_keeps_its_flags_and_builds_only_what_it_links(tmp_path):
    build = configure(tmp_path, f"-DFOLDER={SOURCE}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (build / "CMakeCache.txt").read_text()
    for entry in json.loads((build / "compile_commands.json").read_text()):
        flags = [word for word in entry["command"].split() if re.match("-[DIOWf]", word)]
        if entry["file"].startswith(str(tmp_path / "program")):
            assert flags == [f"-I{SOURCE}/include"]
        else:
            assert "-O2" in flags
    commands = run("ninja", "-C", build, "-t", "commands", "all")
    assert "libingot.a" in commands
    for unwanted in "-shared", f"{SOURCE}/cli/", f"{SOURCE}/examples/", f"{SOURCE}/tests/":
        assert unwanted not in commands
    run("cmake", "--install", build, "--prefix", tmp_path / "parent")
    assert not (tmp_path / "parent").exists()
