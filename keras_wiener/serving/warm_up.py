"""Writes a SavedModel's warm-up requests, and replays them as TF-Serving does when it loads."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from keras_wiener import validation
from keras_wiener.serving.signatures import Service

WARM_UP_PATH = Path("assets.extra", "tf_serving_warmup_requests")
_INIT_SIGNATURE = "__saved_model_init_op"


def write_requests(directory: Path, model_name: str, service: Service) -> None:
    """Write one request per endpoint, from the examples of its inputs."""
    (directory / WARM_UP_PATH).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(directory / WARM_UP_PATH)) as writer:
        for signature_name, endpoint in service.endpoints.items():
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.name, request.model_spec.signature_name = model_name, signature_name
            for name, item in endpoint.inputs.items():
                batch = item.make_example_batch()
                request.inputs[name].CopyFrom(tf.make_tensor_proto(batch.numpy(), batch.dtype))
            writer.write(log.SerializeToString())


def replay_requests(directory: Path, meta_graph: Any) -> None:
    """Load the SavedModel into a CPU session, and run its warm-up requests.

    Args:
        directory: The SavedModel.
        meta_graph: The `MetaGraphDef` in its `saved_model.pb`.

    Raises:
        ValueError: If loading or a request fails, either of which would stop a server's start.
    """
    records = tf.data.TFRecordDataset(str(directory / WARM_UP_PATH)).as_numpy_iterator()
    logs = [prediction_log_pb2.PredictionLog.FromString(record) for record in records]
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    config.graph_options.optimizer_options.global_jit_level = tf.compat.v1.OptimizerOptions.OFF
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        step = "Loading"
        try:
            _restore_session(session, directory, meta_graph)
            for log in logs:
                request = log.predict_log.request
                step = f"The warm-up request of `{request.model_spec.signature_name}`"
                _run_request(session, meta_graph, request)
        except tf.errors.OpError as error:
            expected = (
                "a model that runs on a CPU without XLA, and accepts its `example` (or zeros)"
            )
            cause = f"{step} failed: {' '.join(error.message.split('Original stack')[0].split())}"
            raise validation.make_argument_error("model", expected, cause) from error


def _restore_session(session: Any, directory: Path, meta_graph: Any) -> None:
    tf.graph_util.import_graph_def(meta_graph.graph_def, name="")
    assets = {
        asset.tensor_info.name: str(directory / "assets" / asset.filename)
        for asset in meta_graph.asset_file_def
    }
    saver = meta_graph.saver_def
    checkpoint = {saver.filename_tensor_name: str(directory / "variables" / "variables")}
    session.run(saver.restore_op_name, assets | checkpoint)
    session.run(meta_graph.signature_def[_INIT_SIGNATURE].outputs[_INIT_SIGNATURE].name, assets)


def _run_request(session: Any, meta_graph: Any, request: Any) -> None:
    signature = meta_graph.signature_def[request.model_spec.signature_name]
    feeds = {signature.inputs[k].name: tf.make_ndarray(v) for k, v in request.inputs.items()}
    outputs = session.run({name: info.name for name, info in signature.outputs.items()}, feeds)
    shapes = {name: np.shape(output) for name, output in outputs.items()}
    if any(shape[:1] != (1,) for shape in shapes.values()):
        expected = "outputs with one row per input row, as TF-Serving requires"
        raise validation.make_argument_error("model", expected, f"shapes {shapes} for one row")
