"""A recurrent layer is one op, and its check is as sharp at the last step as at the first."""

import json
import runpy

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tinytensor_check import check_script
from tinytensor_check._recurrence import recurrence
from torch import nn
from torch.nn.utils import rnn

STEPS = 60


@pytest.mark.parametrize("cell", ["lstm", "gru", "tanh", "relu"])
@pytest.mark.parametrize("packed", [False, True])
def test_the_expression_means_pytorchs_layer(cell, packed):
    torch.manual_seed(0)
    options = {"batch_first": True, "bidirectional": True, "dtype": torch.float64}
    kind = {"lstm": nn.LSTM, "gru": nn.GRU}.get(cell)
    layer = kind(3, 4, **options) if kind else nn.RNN(3, 4, nonlinearity=cell, **options)
    x, first = torch.randn(3, 5, 3).double(), torch.randn(2, 2, 3, 4).double()
    given = rnn.pack_padded_sequence(x, [5, 3, 1], batch_first=True) if packed else x
    wanted = layer(given, tuple(first) if cell == "lstm" else first[0])[0]
    order = {"batch_sizes": given.batch_sizes.tolist()} if packed else {"dim": 1}
    outputs = []
    for side, (w_ih, w_hh, b_ih, b_hh) in enumerate(layer.all_weights):
        inputs = nn.functional.linear(given.data, w_ih, b_ih).unflatten(-1, (-1, 4))
        memory = first[1, side] if cell == "lstm" else None
        operands = inputs, w_hh.view(-1, 4, 4), first[0, side], memory, b_hh.view(-1, 4)
        outputs.append(recurrence(cell, *operands, reverse=side == 1, **order)[0])
    torch.testing.assert_close(torch.cat(outputs, -1), wanted.data, rtol=0, atol=1e-14)


def plant(script, phase, time):
    """Moves one element of a step by 0.01% of the step's largest."""
    path = script.with_suffix(".safetensors")
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    graph = json.loads(metadata["graph"])
    (node,) = (each for each in graph["nodes"] if each["op"] == "recurrence")
    tensors = {key: each.clone() for key, each in load_file(path).items()}
    if phase == "forward":
        step = tensors[node["id"]][0, time]
    else:
        step = tensors[node["shares"][node["inputs"][0]]][time]
    step.view(-1)[5] += 1e-4 * step.abs().max()
    save_file(tensors, path, metadata)


@pytest.mark.parametrize(
    ("name", "phase", "time"), [("gru", "forward", STEPS - 2), ("lstm", "backward", 1)]
)
def test_a_small_error_fails_after_many_steps(run_program, tmp_path, capsys, name, phase, time):
    run_program("long_loops", STEPS, name, cwd=tmp_path)
    script = tmp_path / f"{name}_{STEPS}.py"
    plant(script, phase, time)
    failure = next(each for each in check_script(script).failures if each.op == "recurrence")
    assert failure.phase == phase
    assert failure.comparison.index[1 if phase == "forward" else 0] == time
    # The repro script also starts each step from the record, so it finds no other step wrong.
    default = torch.get_default_dtype()
    try:
        assert runpy.run_path(str(failure.repro))["reproduce"]() == 1
    finally:
        torch.set_default_dtype(default)
    assert 0 < int(capsys.readouterr().out.split()[0]) < 200
