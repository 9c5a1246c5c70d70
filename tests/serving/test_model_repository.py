"""Versions, `models.config`, failed exports, and the real server where one is installed."""

import concurrent.futures
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import requests
import tensorflow as tf

import keras_wiener as kw
from keras_wiener.serving import model_repository

COMPOSE_FILE = Path(__file__).parents[2] / "saved_models/compose.yaml"


@pytest.fixture(scope="module")
def model():
    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])


def get_base_paths(repository):
    entries = model_repository.read_config(repository)[1].model_config_list.config
    return {entry.name: entry.base_path for entry in entries}


def get_server_flags():
    return re.findall(r"- (--\S+)", COMPOSE_FILE.read_text())


def test_versions_increase_and_the_config_keeps_other_entries(model, tmp_path):
    text = '# Comment.\nmodel_config_list: {\n  config { name: "old" base_path: "/x" }\n} # }\n'
    (tmp_path / "models.config").write_text(text)
    assert kw.export(model, tmp_path / "a") == tmp_path / "a/1"
    (tmp_path / "a/1").rename(tmp_path / "a/9")
    assert kw.export(model, tmp_path / "a", mount="/elsewhere") == tmp_path / "a/10"
    assert sorted(child.name for child in (tmp_path / "a").iterdir()) == ["10", "9"]
    assert (tmp_path / "a/10").stat().st_mode == (tmp_path / "a").stat().st_mode
    assert get_base_paths(tmp_path) == {"a": "/models/a", "old": "/x"}
    assert (tmp_path / "models.config").read_text().startswith("# Comment.")


@pytest.mark.parametrize(
    "template",
    [
        "model_config_list {{\n  config {{{}}}\n  # Keep {{.\n  config {{{}}}\n  config {{{}}}\n}}",
        "model_config_list: < config: <{}>, config <{}>; # Keep {{.\n config: <{}> >",
        "model_config_list {{ config: [{{{}}}, {{{}}}, # Keep {{.\n {{{}}}] }}",
    ],
)
@pytest.mark.parametrize("missing", ["a", "b", "c", "ac", "abc"])
def test_entries_without_a_directory_are_removed(tmp_path, template, missing):
    policy = "model_version_policy { all {} } version_labels { key: '} #' value: 1 }"
    entries = [f'name: "{name}" base_path: "/models/{name}" {policy}' for name in "abc"]
    (tmp_path / "models.config").write_text(template.format(*entries))
    expected = {"new", *"abc"} - set(missing)
    for name in expected:
        (tmp_path / name).mkdir()
    model_repository.register_model(tmp_path / "new", "/models")
    assert get_base_paths(tmp_path) == {name: f"/models/{name}" for name in expected}
    assert "# Keep {." in (tmp_path / "models.config").read_text()


def test_concurrent_exports_each_get_a_version_and_an_entry(tmp_path):
    (tmp_path / "shared").mkdir()

    def publish_model(index):
        staged_directory = tmp_path / f".staged{index}"
        staged_directory.mkdir()
        (staged_directory / "saved_model.pb").write_text(str(index))
        (tmp_path / f"model{index}").mkdir()
        model_repository.register_model(tmp_path / f"model{index}", "/models")
        return model_repository.publish_version(staged_directory, tmp_path / "shared")

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        versions = list(pool.map(publish_model, range(40)))
    assert [int((v / "saved_model.pb").read_text()) for v in versions] == list(range(40))
    assert len(get_base_paths(tmp_path)) == 40


@pytest.mark.slow
def test_killed_export_leaves_no_version(model, tmp_path):
    script = f"""
import os, keras, keras_wiener as kw
from keras_wiener.serving import warm_up
warm_up.write_requests = lambda *_: os._exit(9)
kw.export(keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]), {str(tmp_path / "a")!r})
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 9
    assert [child.name[:9] for child in (tmp_path / "a").iterdir()] == [".partial-"]
    assert kw.export(model, tmp_path / "a").name == "1"


@pytest.mark.slow
def test_failed_write_prints_one_line(tmp_path, monkeypatch):
    # Importing TensorFlow set this here, and the command would take it for the user's choice.
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    script = f"""
import resource
from keras_wiener_applications import cli
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
cli.main(["export", {str(tmp_path / "model.keras")!r}, "--out", {str(tmp_path / "a")!r}])
"""
    keras.Sequential([keras.Input((30,)), keras.layers.Dense(300)]).save(tmp_path / "model.keras")
    result = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert result.returncode == 1
    assert re.fullmatch(r"keras-wiener: error: cannot write \S+: .*File too large\n", result.stderr)
    assert not list(tmp_path.glob("a/*"))


def make_lambda_model(function):
    return keras.Sequential([keras.Input((3,)), keras.layers.Lambda(function, output_shape=(3,))])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tf.reduce_sum(x, 0), "one row per input row"),
        (lambda x: tf.numpy_function(np.sin, [x], tf.float32)[:, :], "neither XLA nor Python"),
        (lambda x: tf.debugging.check_numerics(1 / x, "division"), "`predict` failed: .*division"),
        # XLA has a bfloat16 kernel for this operation, and the plain CPU runtime has none.
        (
            tf.function(
                lambda x: tf.nn.lrn(tf.cast(x, tf.bfloat16)[:, None, None])[:, 0, 0],
                jit_compile=True,
                autograph=False,
            ),
            "without XLA",
        ),
    ],
)
def test_models_that_a_server_cannot_run_are_not_published(tmp_path, function, message):
    with pytest.raises(ValueError, match=message):
        kw.export(make_lambda_model(function), tmp_path / "a")
    assert not list(tmp_path.glob("a/*"))
    assert not (tmp_path / "models.config").exists()


def test_invalid_arguments_are_rejected(model, tmp_path):
    for exported, name, options, message in (
        (model, "a/1", {}, "not a version"),
        ("text", "a", {}, "a Keras model"),
        (model, "a", {"steps": 3}, "`steps`.*does not apply to a Sequential"),
        (model, "a", {"images": True}, "height, width, 1 or 3"),
        (model, "a", {"mount": "models"}, "absolute path"),
    ):
        with pytest.raises(ValueError, match=message):
            kw.export(exported, tmp_path / name, **options)
    (tmp_path / "models.config").write_text("junk")
    with pytest.raises(ValueError, match=r"models\.config"):
        kw.export(model, tmp_path / "a")
    assert not (tmp_path / "a").exists()


def test_compose_file_disables_batching_and_extends_the_timeout():
    flags = dict(flag.partition("=")[::2] for flag in get_server_flags())
    assert "--enable_batching" not in flags
    assert int(flags["--rest_api_timeout_in_ms"]) >= 600_000


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="no server on PATH")
def test_real_server_answers_concurrent_requests_of_different_sizes(tmp_path):
    model = keras.Sequential([keras.Input((None, 3)), keras.layers.Dense(2)])
    kw.export(model, tmp_path / "a", mount=str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = [
        *get_server_flags(),
        f"--model_config_file={tmp_path}/models.config",
        f"--grpc_socket_path={tmp_path}/grpc",
        f"--rest_api_port={port}",
        "--port=0",
    ]
    batches = [np.ones((1001, length, 3)) for length in range(1, 9)]

    def send_batch(batch):
        url = f"http://127.0.0.1:{port}/v1/models/a:predict"
        return requests.post(url, json={"instances": batch.tolist()}, timeout=30).json()

    with subprocess.Popen(["tensorflow_model_server", *flags]) as server:
        try:
            for _ in range(100):
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.3)
            with concurrent.futures.ThreadPoolExecutor(8) as pool:
                responses = list(pool.map(send_batch, batches))
        finally:
            server.kill()
    for batch, response in zip(batches, responses, strict=True):
        np.testing.assert_allclose(response["predictions"], model(batch), atol=1e-4)
