"""Compares training on two devices and on two workers, in subprocesses, with one device."""

import json
import os
import socket
import subprocess
import sys

import keras
import numpy as np
import pytest
from skimage import data

from keras_wiener_applications import cli

# Short rounds, each with a checkpoint. The process exits when a round starts at EXIT_AT_STEP.
SCRIPT = """
import os, sys
import tensorflow as tf
from keras_wiener_applications import cli
from keras_wiener_applications.training import trainer

if "TF_CONFIG" not in os.environ:
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
trainer.CHECKPOINT_SECONDS, trainer._MIN_ROUND_STEPS = 0, 1
original_train_round = trainer.Trainer._train_round

def train_round(self, model, steps, *rest):
    print("round", steps.start, flush=True)
    if str(steps.start) == os.environ.get("EXIT_AT_STEP"):
        os._exit(9)
    return original_train_round(self, model, steps, *rest)

trainer.Trainer._train_round = train_round
cli.main(sys.argv[1:])
"""
COMMANDS = {
    "compress": ("wiener", "--losses", "wiener", "--steps", 6, "--batch-size", 4),
    "reconstruct": (
        *("adversarial", "--methods", "adversarial", "--problem", "denoise"),
        *("--critic-steps", 6, "--weight", 0.1),
    ),
}


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "crops.npy"
    np.save(
        path,
        data.camera()[128:256, 128:384]
        .reshape(8, 16, 16, 16)
        .swapaxes(1, 2)[:, ::6]
        .reshape(-1, 16, 16)[:18],
    )
    return path


def build_arguments(command, crops, out):
    arguments = (command, *COMMANDS[command][1:], "--data", crops, "--size", 16, "--out", out)
    return [str(argument) for argument in arguments]


def start_process(arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT, *arguments],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def wait_for_processes(processes):
    try:
        return [(process.communicate(timeout=240)[0], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


def assert_matches_single_device(command, crops, out):
    cli.main(build_arguments(command, crops, out.with_name("single")))
    name = f"{COMMANDS[command][0]}.keras"
    actual, expected = (
        keras.saving.load_model(run / name) for run in (out, out.with_name("single"))
    )
    images = np.load(crops)[..., None] / 255
    np.testing.assert_allclose(actual(images), expected(images), rtol=2e-3, atol=2e-3)
    # Adam amplifies rounding errors to full-size steps for weights whose gradient is zero.
    differences = [
        np.ravel(a - b) for a, b in zip(actual.get_weights(), expected.get_weights(), strict=True)
    ]
    assert np.quantile(np.abs(np.concatenate(differences)), 0.98) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_two_devices_match_single_device(command, crops, tmp_path):
    [(output, code)] = wait_for_processes(
        [start_process(build_arguments(command, crops, tmp_path / "two"))]
    )
    assert code == 0, output
    assert "2 replicas" in output
    assert_matches_single_device(command, crops, tmp_path / "two")


@pytest.mark.slow
def test_two_workers_resume_after_kill_and_only_chief_writes(crops, tmp_path):
    def run_cluster(**environment):
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            workers = [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]
        configs = [
            {"cluster": {"worker": workers}, "task": {"type": "worker", "index": i}} for i in (0, 1)
        ]
        return wait_for_processes(
            [
                start_process(
                    build_arguments("compress", crops, tmp_path / out),
                    TF_CONFIG=json.dumps(config),
                    **environment,
                )
                for config, out in zip(configs, ("chief", "other"), strict=True)
            ]
        )

    assert all(code for _, code in run_cluster(EXIT_AT_STEP="3"))
    for output, code in run_cluster():
        assert code == 0, output
        assert [line for line in output.splitlines() if line.startswith("round")] == ["round 3"]
    assert not (tmp_path / "other").exists()
    assert_matches_single_device("compress", crops, tmp_path / "chief")


@pytest.mark.parametrize("config", ["{", '{"cluster": {"worker": ["a"]}, "task": {"type": "ps"}}'])
def test_invalid_tf_config_is_rejected(config, get_cli_error, monkeypatch, tmp_path):
    monkeypatch.setenv("TF_CONFIG", config)
    assert "TF_CONFIG" in get_cli_error("compress", "--out", tmp_path)
