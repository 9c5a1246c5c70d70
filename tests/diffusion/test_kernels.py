import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from keras_wiener.diffusion import LangevinKernel, MetropolisKernel, Schedule, counter_rng

VARIANCE, SEED = 2.0, tf.constant([1, 2])


def compute_gaussian_energy(states, temperature):
    return tf.reduce_sum(tf.square(states - 3), 1) / (2 * VARIANCE)


def run_kernel(kernel, start, steps, jit_compile=False):
    @tf.function(jit_compile=jit_compile, autograph=False)
    def run_chain():
        return tfp.mcmc.sample_chain(
            1, start, kernel=kernel, num_burnin_steps=steps - 1, trace_fn=None, seed=SEED
        )

    return run_chain()[0].numpy()


@pytest.mark.filterwarnings("ignore:.*not calibrated")
@pytest.mark.parametrize("jit_compile", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("kernel", "variance"),
    [
        # x - 3 ← (1 - α / 2σ²)(x - 3) + z has the variance β / (1 - (1 - α / 2σ²)²).
        (LangevinKernel(compute_gaussian_energy, 2.0, 2.0), 2 / 0.75),
        (LangevinKernel(compute_gaussian_energy, [4.0, 1.0], [9.0, 0.1]), 0.1 / (1 - 0.75**2)),
        (MetropolisKernel(compute_gaussian_energy, 2.0), VARIANCE),
        (MetropolisKernel(compute_gaussian_energy, 2.0, temperatures=[1.0, 0.25]), VARIANCE / 4),
    ],
)
def test_stationary_variance_matches_closed_form(kernel, variance, jit_compile):
    states = run_kernel(kernel, tf.zeros([10_000, 2]), 60, jit_compile)
    assert states.mean() == pytest.approx(3, abs=0.04)
    assert states.var() == pytest.approx(variance, rel=0.04)


def test_langevin_step_matches_closed_form_in_float64():
    kernel, start = (
        LangevinKernel(compute_gaussian_energy, [0.1, 0.3], 0.0),
        tf.constant([[1.0]], tf.float64),
    )
    state, results = kernel.one_step(start, kernel.bootstrap_results(start), SEED)
    state, results = kernel.copy().one_step(state, results, SEED)
    assert float(state[0, 0]) == pytest.approx(3 - 2 * (1 - 0.1 / 4) * (1 - 0.3 / 4), rel=1e-12)
    assert results.step == 2


def test_noise_is_normal_independent_and_the_same_under_xla():
    def draw_noise(row_count, step):
        keys = counter_rng.derive_root_keys(SEED[0], SEED[1], tf.range(row_count), step)
        return counter_rng.sample_normal(keys, tf.zeros([row_count, 300]))

    values = draw_noise(300, 0).numpy()
    assert stats.kstest(values.ravel(), "norm").pvalue > 0.01
    for other in (
        np.roll(values, 1, 0),
        np.roll(values, 1, 1),
        np.triu(values.T, 1),
        draw_noise(300, 1),
    ):
        assert abs(np.corrcoef(values.ravel(), np.ravel(other))[0, 1]) < 0.012
    np.testing.assert_allclose(
        tf.function(draw_noise, jit_compile=True)(7, 0), values[:7], atol=1e-5
    )


def test_schedules_match_paper_values():
    mnist, faces = Schedule.paper("mnist"), Schedule.paper("celeba", references=100)
    assert (len(mnist), len(faces)) == (200, 400)
    np.testing.assert_allclose(mnist.step_sizes[[0, -1]], [500, 1])
    np.testing.assert_allclose(
        [*faces.step_sizes[[0, -1]], *faces.variances[[0, -1]]], [30, 3, 0.1, 4]
    )
    np.testing.assert_allclose(Schedule.cosine(4, (4, 0), (0, 0)).step_sizes, [4, 3, 1, 0])


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (([1, 2], [1, 2, 3]), "step_sizes"),
        ((1, -1), "variances"),
        ((1, 1, 0), "temperatures"),
        (([], []), "step_sizes"),
        ((np.nan, 1), "step_sizes"),
    ],
)
def test_invalid_schedule_error_names_argument(arguments, name):
    with pytest.raises(ValueError, match=name):
        Schedule(*arguments)
