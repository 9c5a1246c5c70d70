"""Runs each script in examples/, and checks the claim that its docstring makes.

The examples for PyTorch and JAX run with their backends' tests, in backends/.
"""

from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example_is_listed_and_tested(path):
    assert f"]({path.name})" in (EXAMPLES / "README.md").read_text("utf-8")
    test_files = [Path(__file__), *Path(__file__).parent.glob("backends/*.py")]
    assert any(f'run_example("{path.stem}")' in file.read_text("utf-8") for file in test_files)


@pytest.mark.slow
def test_both_losses_train_a_deblurring_network(run_example):
    variables = run_example("train_with_wiener_loss")
    psnr, wiener = variables["psnr"], variables["wiener"]
    assert min(psnr["MSE"], psnr["Wiener"]) > psnr["Blurred"] + 1.5
    assert wiener["Wiener"] < 0.75 * wiener["Blurred"]


@pytest.mark.slow
def test_filters_recover_the_shift_and_the_blur(run_example):
    variables = run_example("filters_and_shifts")
    equal, shifted, motion_blurred, _ = variables["wiener_filters"]
    np.testing.assert_allclose(variables["estimated_shift"], variables["true_shift"], atol=0.1)
    np.testing.assert_allclose(equal, np.pad([[1]], 10), atol=1e-3)
    assert np.unravel_index(shifted.argmax(), shifted.shape) == (10 + 6, 10 - 4)
    kernel = np.pad(np.full((1, 9), 1 / 9), [(10, 10), (6, 6)])
    np.testing.assert_allclose(motion_blurred, kernel, atol=0.01)


@pytest.mark.slow
def test_wiener_neighbors_classify_shifted_digits(run_example):
    variables = run_example("classify_shifted_digits")
    assert variables["accuracy"]["Wiener"] > 0.95
    assert variables["accuracy"]["Euclidean"] < 0.3
    is_recovered = (variables["neighbor_shifts"][:, 0] == variables["shifts"]).all(axis=1)
    assert is_recovered.mean() > 0.75


@pytest.mark.slow
def test_generated_digits_are_new_and_of_the_requested_class(run_example):
    variables = run_example("generate_digits")
    assert variables["accuracy"] > 0.9
    assert variables["distances"].min() > 2  # A copy is at 0, and pixels are in [0, 16].


@pytest.mark.slow
def test_tv_beats_fbp_and_its_export_agrees(run_example):
    variables = run_example("reconstruct_and_export_ct")
    assert variables["psnr"]["TV"] > variables["psnr"]["FBP"] + 6
    np.testing.assert_allclose(variables["served_image"], variables["images"]["TV"], atol=1e-3)
