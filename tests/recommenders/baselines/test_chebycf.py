import numpy as np
import pytest


@pytest.mark.parametrize(("order", "flatness"), [(8, 1.5), (3, 4.0), (1, 1.0)])
def test_scores_equal_the_filter_applied_to_the_eigenvalues(example, order, flatness):
    model = example.fit_model("chebycf", order=order, flatness=flatness, num_modes=4)
    j = np.arange(order + 1)
    z = np.cos((order - j) * np.pi / order)
    y = 0.5 - 0.5 * np.sign(z) * np.abs(z) ** flatness
    x = np.cos((order + 0.5 - j) * np.pi / (order + 1))
    eigenvalues, eigenvectors = np.linalg.eigh(example.normalized.T @ example.normalized)
    response = np.polyval(np.polyfit(x, y, order), 1 - 2 * eigenvalues)
    response[-4:] += 0.2
    degree = example.visited.sum(0) ** 0.4
    expected = example.visited / degree @ (eigenvectors * response) @ eigenvectors.T * degree
    np.testing.assert_allclose(example.compute_scores(model), expected, atol=2e-4)
