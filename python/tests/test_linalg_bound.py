"""The bounds of linear algebra and FFT accept PyTorch's own results, and reject small faults."""

import pytest
import torch
from tinytensor_check._judge.compare import compare
from tinytensor_check._rounding.case import VALUE, Case, run
from tinytensor_check._rounding.evaluate import evaluate
from tinytensor_check._rounding.precision import precision_of
from torch import linalg


def fourier(a):
    pairs = torch.view_as_complex(torch.stack([a, a.flip(-1)], -1))
    return torch.view_as_real(torch.fft.ifft(pairs, dim=-2, norm="ortho"))


def singular_vectors(a):
    u, _, vh = linalg.svd(a[..., 1:], full_matrices=False)
    return torch.cat([u, vh.mT], -2).square()


FUNCTIONS = {
    "solve": lambda a: linalg.solve(a, a.flip(-1)[..., :2] + a[..., :1, :2]),
    "solve_vector": lambda a: linalg.solve(a, a[0, 0]),
    "solve_right": lambda a: linalg.solve(a, a[..., :2].mT, left=False),
    "solve_triangular": lambda a: linalg.solve_triangular(a, a.mT, upper=True),
    "solve_triangular_right": lambda a: linalg.solve_triangular(a, a.mT, upper=False, left=False),
    "inv": linalg.inv,
    "det": lambda a: linalg.det(a[..., :6, :6]),
    "slogdet": lambda a: torch.stack(linalg.slogdet(a)),
    "cholesky": lambda a: linalg.cholesky(a @ a.mT),
    "cholesky_upper": lambda a: linalg.cholesky(a @ a.mT, upper=True),
    "qr": lambda a: torch.cat(linalg.qr(a[..., 1:]), -2),
    "qr_wide": lambda a: torch.cat(linalg.qr(a[..., 1:, :]), -1),
    "eigvalsh": lambda a: linalg.eigvalsh(a, "U"),
    "eigh": lambda a: linalg.eigh(a).eigenvectors.square(),
    "svdvals": linalg.svdvals,
    "svd": singular_vectors,
    "pinv": lambda a: linalg.pinv(a[..., 1:]),
    "fft": fourier,
}


def matrices(size, dtype):
    """Well conditioned, with eigenvalues and singular values that lie apart."""
    noise = torch.randn(2, size, size, generator=torch.Generator().manual_seed(size), dtype=dtype)
    return noise / size + torch.linspace(1, 3, size, dtype=dtype).diag()


def case_of(function, a):
    shape = function(a).shape
    upstream = torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=a.dtype)
    return Case(function, (a,), (True,), upstream, precision_of(a.dtype))


def judged(case, factor=1):
    evaluation = evaluate(case)
    results = run(case, case.precision.dtype)
    return {key: compare(x.detach() * factor, evaluation[key]) for key, x in results.items()}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_pytorch_passes_without_the_fallback(name, dtype):
    general = torch.randn(2, 11, 11, generator=torch.Generator().manual_seed(0), dtype=dtype)
    for a in (matrices(3, dtype) * 1e-3, matrices(37, dtype), general * 100):
        for target, comparison in judged(case_of(FUNCTIONS[name], a)).items():
            assert (comparison.status, comparison.fallback) == ("pass", None), (a.shape, target)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("dtype", "fault"), [(torch.float32, 1e-2), (torch.float64, 1e-10)])
def test_a_value_or_a_gradient_that_is_slightly_off_fails(name, dtype, fault):
    comparisons = judged(case_of(FUNCTIONS[name], matrices(4, dtype)), 1 + fault)
    assert [each.status for each in comparisons.values()] == ["fail", "fail"]


def test_the_bound_follows_the_condition_number():
    def status(a):
        return judged(case_of(linalg.inv, a), 1.001)[VALUE].status

    assert status(torch.tensor([[1.0, 1.0], [1.0, 2.0]])) == "fail"
    assert status(torch.tensor([[1.0, 1.0], [1.0, 1.001]])) == "pass"


def test_any_basis_of_a_repeated_eigenvalue_passes_but_the_other_vectors_are_held():
    a = torch.tensor([1.0, 1.0, 3.0]).diag()
    expected = evaluate(case_of(FUNCTIONS["eigh"], a)).value
    turned = torch.tensor([[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]])
    assert compare(turned, expected).status == "pass"
    assert compare(turned.flip(0), expected).status == "fail"
