"""Includes point one way, and each dependency stays in the files that are allowed it."""

import pytest

from scripts.include_graph import entry_headers, includes, reached_from

# From the bottom up. A folder may include itself and those before it.
LAYERS = [
    "core",
    "formulas",
    "backend",
    "tensor",
    "state",
    "autograd",
    "ops",
    "io",
    "nn",
    "optim",
    "record",
    "codegen",
    "custom",
    "data",
]
# These stand on all the layers, and none includes another.
EXTENSIONS = ["debug", "onnx", "distributed"]

CPU = "tinytensor/backend/cpu/"
# What must stay where it is, and the files that may include it.
CONFINED = {
    CPU: ("tinytensor/backend/", "src/backend"),
    "Eigen/": (CPU, "tinytensor/eigen.hpp"),
    "zlib.h": ("tinytensor/data/",),
    "jpeglib.h": ("tinytensor/data/jpeg.hpp",),
    "png.h": ("tinytensor/data/png.hpp",),
    "protozero/": ("tinytensor/onnx/",),
    "mpi.h": ("tinytensor/distributed/",),
}

HEADER_ONLY, COMPILED = includes(compiled=False), includes(compiled=True)


def both_modes(root):
    header_only, compiled = includes(False, root), includes(True, root)
    return {file: sorted({*header_only[file], *compiled[file]}) for file in header_only}


@pytest.fixture(scope="module")
def graph(source_dir):
    return both_modes(source_dir)


def folder_of(file):
    """None for src/ and the headers that users include, which stand above everything."""
    parts = file.split("/")
    if parts[0] == "cuda":
        return "cuda"
    return parts[1] if parts[0] == "tinytensor" and len(parts) > 2 else None


def may_include(folder):
    if folder == "cuda":
        return [*may_include("backend"), "cuda"]
    if folder in EXTENSIONS:
        return [*LAYERS, folder]
    return LAYERS[: LAYERS.index(folder) + 1]


def upward_includes(graph):
    return [
        (file, name)
        for file, names in graph.items()
        for name in names
        if folder_of(file) and name in graph and folder_of(name) not in may_include(folder_of(file))
    ]


def test_every_folder_has_its_place(graph):
    assert {folder_of(file) for file in graph} == {None, "cuda", *LAYERS, *EXTENSIONS}


def test_includes_point_one_way(graph):
    assert upward_includes(graph) == []


@pytest.mark.parametrize(
    ("file", "text", "target"),
    [
        ("tinytensor/core/a.hpp", "#include <tinytensor/ops/b.hpp>", "tinytensor/ops/b.hpp"),
        ("tinytensor/nn/a.ipp", '#include "../optim/b.hpp"', "tinytensor/optim/b.hpp"),
        ("tinytensor/debug/a.hpp", '#include "tinytensor/onnx/b.hpp"', "tinytensor/onnx/b.hpp"),
        ("tinytensor/io/a.hpp", '#include "tinytensor.hpp"', "tinytensor.hpp"),
        ("cuda/a.cu", '#include "tinytensor/tensor/b.hpp"', "tinytensor/tensor/b.hpp"),
        (
            "tinytensor/io/a.hpp",
            '#ifdef TINYTENSOR_COMPILED\n#include "tinytensor/nn/b.hpp"\n#endif',
            "tinytensor/nn/b.hpp",
        ),
    ],
)
def test_an_upward_include_is_noticed(tmp_path, file, text, target):
    for name, content in {file: text, target: ""}.items():
        path = tmp_path / ("" if name.startswith("cuda/") else "include") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    assert upward_includes(both_modes(tmp_path)) == [(file, target)]


@pytest.mark.parametrize("confined", CONFINED)
def test_a_dependency_stays_in_its_place(graph, confined):
    users = [file for file in graph if any(name.startswith(confined) for name in graph[file])]
    assert users
    assert [user for user in users if not user.startswith(CONFINED[confined])] == []


def reached_with(prefixes, file, graph):
    return sorted(name for name in reached_from(file, graph) if name.startswith(prefixes))


def test_the_main_header_and_the_library_need_only_eigen():
    optional = ("zlib.h", "jpeglib.h", "png.h", "protozero/", "mpi.h")
    assert reached_with(optional, "tinytensor.hpp", HEADER_ONLY) == []
    sources = [file for file in COMPILED if file.startswith("src/") and file.count("/") == 1]
    assert sources
    assert [file for file in sources if reached_with(optional, file, COMPILED)] == []


@pytest.mark.parametrize("heavy", [CPU, "Eigen/", "tinytensor/codegen/checker_sources"])
def test_a_user_of_compiled_mode_parses_no_kernel_and_no_checker(heavy):
    assert reached_with(heavy, "tinytensor.hpp", HEADER_ONLY)
    for header in entry_headers(COMPILED):
        if (header, heavy) != ("tinytensor/eigen.hpp", "Eigen/"):
            assert reached_with(heavy, header, COMPILED) == [], header


def test_both_modes_have_every_definition():
    def reached_from_all(files, graph):
        return {name for file in files for name in reached_from(file, graph)}

    definitions = {file for file in COMPILED if file.endswith(".ipp")}
    assert definitions
    sources = [file for file in COMPILED if file.startswith("src/")]
    assert definitions - reached_from_all(sources, COMPILED) == set()
    assert definitions - reached_from_all(entry_headers(HEADER_ONLY), HEADER_ONLY) == set()
