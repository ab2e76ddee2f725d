"""Puts PyTorch's results into the library's form, where PyTorch's are complex or arbitrary."""

import torch


def as_pairs(result):
    """A complex number is two real ones along a last dimension."""
    return torch.view_as_real(result.resolve_conj()) if result.is_complex() else result


def signs_of(columns):
    """The library turns an eigenvector or a singular vector so that this is 1."""
    weights = torch.ones_like(columns).cumsum(-2).rsqrt()
    return (columns.detach() * weights).sum(-2, keepdim=True).sign()


def eigenpairs(result):
    return result.eigenvalues, result.eigenvectors * signs_of(result.eigenvectors)


def completed(columns, count):
    """Any orthonormal columns may follow those of the singular values. Ours are those of QR."""
    further = torch.linalg.qr(columns.detach(), "complete").Q[..., columns.size(-1) : count]
    return torch.cat([columns, further], -1)


def singular_triples(result):
    count = result.S.size(-1)
    u, v = result.U[..., :count], result.Vh.mT[..., :count]
    signs = signs_of(v if u.size(-2) > v.size(-2) else u)
    u, v = completed(u * signs, result.U.size(-1)), completed(v * signs, result.Vh.size(-2))
    return u, result.S, v.mT


def sign_and_logarithm(result):
    """The sign of a determinant that is NaN is NaN here, and 0 in PyTorch."""
    return result.sign.masked_fill(result.logabsdet.isnan(), torch.nan), result.logabsdet


def convention_of(name):
    """The function that converts the op's results, or None."""
    if name == "stft" or name.startswith("fft."):
        return as_pairs
    return {
        "linalg.eigh": eigenpairs,
        "linalg.slogdet": sign_and_logarithm,
        "linalg.svd": singular_triples,
    }.get(name)
