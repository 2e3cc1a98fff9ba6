"""NF4 against its definition in PyTorch, and the eigenproblem against torch.linalg.eigh."""

import torch
from dumps import assert_close, records
from nf4 import nearest_codes, normal_levels


def cases(device, name):
    found = [record for record in records(device, "matrices") if record.name == name]
    assert found
    return found


def test_nf4_packs_expands_and_multiplies(device):
    for case in cases(device, "nf4"):
        ours, levels = case.tensor, normal_levels().double()
        weight = ours["weight"]
        codes, scales = nearest_codes(weight.flatten(), case.block_size, levels)
        packed = ours["packed"].long()
        halves = [packed % 16, packed // 16] if case.low_first else [packed // 16, packed % 16]
        count = weight.numel()
        assert torch.equal(torch.stack(halves, 1).flatten()[:count], codes.flatten()[:count])

        expanded = (levels[codes] * scales).flatten()[:count].view(weight.shape)
        assert_close("the expanded weight", ours["expanded"], expanded)
        assert_close("the product", ours["product"], ours["x"] @ expanded.T)
        assert_close("the gradient", ours["gradient"], ours["upstream"] @ expanded)


def test_eigenvalues_match_and_eigenvectors_leave_no_residual(device):
    for case in cases(device, "eigen"):
        given, values, vectors = (case.tensor[name] for name in ("matrix", "values", "vectors"))
        matrix = given.tril() + given.tril(-1).T
        assert_close("the values", values, torch.linalg.eigvalsh(given))
        assert_close("the residual", matrix @ vectors, vectors * values)
        assert_close("the vectors' products", vectors.T @ vectors, torch.eye(len(values)))
