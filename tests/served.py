"""A client that sends requests to an export, loaded by `cpp_runtime.py`."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

import cpp_runtime

LIBRARY = Path(tf.__file__).with_name("libtensorflow_cc.so.2")


class RequestError(Exception):
    pass


class Client:
    def __init__(self, version, process):
        saved_model = saved_model_pb2.SavedModel.FromString(
            (version / "saved_model.pb").read_bytes()
        )
        self.signatures, self._process = saved_model.meta_graphs[0].signature_def, process

    def __call__(self, name, repeats=1, **inputs):
        """Return the outputs. `self.seconds` then holds each repeat's time."""
        signature, feeds = self.signatures[name], {}
        assert set(inputs) == set(signature.inputs)
        for key, info in signature.inputs.items():
            feeds[info.name] = cpp_runtime.pack_array(
                np.asarray(inputs[key], cpp_runtime.DTYPES[info.dtype])
            )
        fetches = {key: info.name for key, info in signature.outputs.items()}
        request = {"feeds": feeds, "fetches": fetches, "repeats": repeats}
        print(json.dumps(request), file=self._process.stdin, flush=True)
        response = json.loads(self._process.stdout.readline())
        if "error" in response:
            raise RequestError(response["error"])
        self.seconds = response["seconds"]
        return {key: cpp_runtime.unpack_array(value) for key, value in response["outputs"].items()}


@contextlib.contextmanager
def load_client(version):
    """Load an export and replay its warm-up records. Each signature must have one."""
    command = [sys.executable, cpp_runtime.__file__, str(LIBRARY), str(version)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        client, warmed_up = Client(version, process), set()
        records = version / "assets.extra/tf_serving_warmup_requests"
        for record in tf.data.TFRecordDataset(str(records)).as_numpy_iterator():
            request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
            inputs = {key: tf.make_ndarray(value) for key, value in request.inputs.items()}
            client(request.model_spec.signature_name, **inputs)
            warmed_up.add(request.model_spec.signature_name)
        assert set(client.signatures) - warmed_up == {"serving_default", "__saved_model_init_op"}
        for name in warmed_up:
            signature = client.signatures[name]
            for info in (*signature.inputs.values(), *signature.outputs.values()):
                assert info.tensor_shape.dim[0].size == -1, f"{name} cannot be batched"
        yield client
