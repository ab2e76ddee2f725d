"""A graph recorded by tinytensor's generate_test. Run it to have PyTorch check it.

The lines of step() are what is checked, so editing one changes the verdict. Each op runs alone,
in float64, on the inputs and gradient that C++ recorded for it. close() allows what rounding can
explain for that op, so an error does not travel, and the op that fails is the culprit.

Exit status: 0 passed, 1 failed, 2 could not check. --help lists the options.
"""

import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
try:
    from tinytensor_check.script import close, main, require_pass

    import math
    import torch
    import torch.nn.functional as F
except ImportError as error:
    if __name__ != "__main__":
        raise
    if error.name == "tinytensor_check":
        print("COULD NOT CHECK: keep the tinytensor_check folder beside this script")
        sys.exit(2)
    # Otherwise main() says what to install.

RECORD_ID = "82dadf17e222658c"  # of the .safetensors file with this script's name


def step(record):
    # 1. Leaves
    x = record.leaf("x")  # float32 [4, 3]
    fc1_weight = record.leaf("fc1_weight", requires_grad=True)  # float32 [2, 3], "fc1.weight"
    fc1_bias = record.leaf("fc1_bias", requires_grad=True)  # float32 [2], "fc1.bias"
    fc2_weight = record.leaf("fc2_weight", requires_grad=True)  # float32 [1, 2], "fc2.weight"
    target = record.leaf("target")  # float32 [4, 1]

    # 2. Ops
    h = F.linear(x, fc1_weight, fc1_bias)  # float32 [4, 2]
    activation = torch.relu(h)  # float32 [4, 2]
    prediction = F.linear(activation, fc2_weight)  # float32 [4, 1]
    loss = F.mse_loss(prediction, target)  # float32 []

    # 3. Activation asserts
    assert close(h, record.value("h"))
    assert close(activation, record.value("activation"))
    assert close(prediction, record.value("prediction"))
    assert close(loss, record.value("loss"))

    # 4. Gradient asserts
    loss.backward()
    assert close(loss.grad, record.grad("loss"))
    assert close(prediction.grad, record.grad("prediction"))
    assert close(fc2_weight.grad, record.grad("fc2_weight"))
    assert close(activation.grad, record.grad("activation"))
    assert close(h.grad, record.grad("h"))
    assert close(fc1_bias.grad, record.grad("fc1_bias"))
    assert close(fc1_weight.grad, record.grad("fc1_weight"))
    assert close(fc2_weight.grad, record.stored_grad("fc2_weight"))
    assert close(fc1_bias.grad, record.stored_grad("fc1_bias"))
    assert close(fc1_weight.grad, record.stored_grad("fc1_weight"))


def test_step():
    require_pass(__file__)


if __name__ == "__main__":
    sys.exit(main(__file__))
