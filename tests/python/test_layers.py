"""Includes point one way, and each dependency stays in the headers that are allowed it."""

import pytest
from header_graph import includes, reached_from

LAYERS = {"core": 0, "backend": 1, "tensor": 1, "autograd": 2, "ops": 3, "nn": 5, "optim": 5}
THE_REST = 5
DEPENDENCIES = {
    "Eigen/": ("tinytensor/backend/cpu/", "tinytensor/eigen.hpp"),
    "zlib.h": ("tinytensor/data/",),
}


def layer(header):
    return LAYERS.get(header.removeprefix("tinytensor/").split("/")[0].split(".")[0], THE_REST)


def upward_includes(graph):
    return [
        (header, name)
        for header, names in graph.items()
        for name in names
        if name in graph and layer(name) > layer(header)
    ]


def test_includes_point_one_way():
    graph = includes()
    assert {layer(header) for header in graph} == {*LAYERS.values(), THE_REST}
    assert upward_includes(graph) == []


@pytest.mark.parametrize("spelling", ["<tinytensor/ops/add.hpp>", '"../ops/add.hpp"'])
def test_an_upward_include_is_noticed(tmp_path, spelling):
    for name, text in {"tensor/tensor.hpp": f"#include {spelling}\n", "ops/add.hpp": ""}.items():
        (tmp_path / "tinytensor" / name).parent.mkdir(parents=True)
        (tmp_path / "tinytensor" / name).write_text(text)
    found = upward_includes(includes(tmp_path))
    assert found == [("tinytensor/tensor/tensor.hpp", "tinytensor/ops/add.hpp")]


@pytest.mark.parametrize("dependency", DEPENDENCIES)
def test_a_dependency_stays_in_its_place(dependency):
    graph = includes()
    users = [header for header in graph if any(dependency in name for name in graph[header])]
    assert users
    assert [user for user in users if not user.startswith(DEPENDENCIES[dependency])] == []


def test_the_main_header_does_not_need_zlib():
    reached = reached_from("tinytensor.hpp", includes())
    assert "tinytensor/tensor/tensor.hpp" in reached
    assert "zlib.h" not in reached
