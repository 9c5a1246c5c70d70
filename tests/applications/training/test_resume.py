import filelock
import keras
import numpy as np
import pytest
from skimage import data

from keras_wiener_applications.training import trainer


@pytest.fixture
def arguments(tmp_path):
    crops = [data.astronaut()[20 * index :, 15 * index :][:16, :16] for index in range(20)]
    np.save(tmp_path / "crops.npy", crops)
    options = "--data", tmp_path / "crops.npy", "--size", 16, "--batch-size", 4
    return "compress", *options, "--out", tmp_path / "run"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_existing_files_are_not_overwritten(
    arguments, run_cli, get_cli_error, tmp_path, monkeypatch
):
    run = tmp_path / "run"
    run_cli(*arguments, "--steps", 1, "--losses", "mse")
    (run / "l1.keras").write_text("user")
    expected = read_files(run)
    monkeypatch.setattr(trainer.Trainer, "_train_model", lambda *_: pytest.fail("training started"))
    assert "--overwrite" in get_cli_error(*arguments)
    assert "other files" in get_cli_error("compress", "--out", tmp_path, "--overwrite")
    with filelock.FileLock(run / ".lock"):
        assert "another run" in get_cli_error(*arguments, "--overwrite")
    assert "l1.keras" in get_cli_error(*arguments, "--losses", "l1", "--overwrite")
    assert read_files(run) == expected


@pytest.mark.slow
def test_interrupted_run_resumes_to_same_weights(
    arguments, run_cli, get_cli_error, tmp_path, monkeypatch
):
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(trainer, "_MIN_ROUND_STEPS", 4)
    run, arguments = tmp_path / "run", (*arguments, "--steps", 12, "--losses", "wiener")
    run_cli(*arguments, "--repeats", 2)
    expected = keras.saving.load_model(run / "wiener-seed1.keras").get_weights()
    earlier_files, start_steps = read_files(run), []
    original_train_round = trainer.Trainer._train_round

    def train_round(self, model, steps, *rest):
        start_steps.append(steps.start)
        if len(start_steps) == 3:
            raise KeyboardInterrupt
        return original_train_round(self, model, steps, *rest)

    monkeypatch.setattr(trainer.Trainer, "_train_round", train_round)
    arguments += ("--seed", 1)
    assert "resumes" in get_cli_error(*arguments, "--overwrite")
    assert read_files(run) == earlier_files
    assert "differs in learning_rate" in get_cli_error(*arguments, "--learning-rate", 0.1)
    run_cli(*arguments)
    assert start_steps == [0, 4, 8, 8]
    assert [path.name for path in run.glob("*.keras")] == ["wiener.keras"]
    actual = keras.saving.load_model(run / "wiener.keras").get_weights()
    for actual_weight, expected_weight in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_weight, expected_weight, atol=1e-5)
