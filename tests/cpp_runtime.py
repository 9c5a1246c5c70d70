"""Runs requests through TensorFlow's C++ loader with XLA off, as TF-Serving does.

This is a separate process, which imports neither TensorFlow's Python nor keras_wiener. It reads
one JSON request per line of standard input, and writes one JSON response per line.
"""

import base64
import ctypes
import json
import sys
import time
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np

DTYPES = {1: "float32", 2: "float64", 3: "int32", 4: "uint8", 7: "object", 9: "int64", 10: "bool"}
STRING_SIZE = 24


class TfOutput(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


class Session:
    def __init__(self, library, directory):
        self._library = ctypes.CDLL(library)
        self._library._ZN10tensorflow21DisableXlaCompilationEv()
        self._graph, self._status = (
            self._call_function("TF_NewGraph"),
            self._call_function("TF_NewStatus"),
        )
        options, tags = self._call_function("TF_NewSessionOptions"), (c_char_p * 1)(b"serve")
        self._session = self._call_with_status(
            "TF_LoadSessionFromSavedModel",
            options,
            None,
            directory.encode(),
            tags,
            1,
            self._graph,
            None,
        )

    def _call_function(self, name, *arguments, result=c_void_p):
        function = getattr(self._library, name)
        function.restype = result
        value = function(*arguments)
        return c_void_p(value) if result is c_void_p else value

    def _call_with_status(self, name, *arguments):
        value = self._call_function(name, *arguments, self._status)
        if self._call_function("TF_GetCode", self._status, result=c_int):
            raise RuntimeError(
                self._call_function("TF_Message", self._status, result=c_char_p).decode()
            )
        return value

    def _get_outputs(self, names):
        def get_output(name):
            operation, index = name.split(":")
            handle = self._call_function("TF_GraphOperationByName", self._graph, operation.encode())
            return TfOutput(handle, int(index))

        return (TfOutput * len(names))(*map(get_output, names))

    def _create_tensor(self, array):
        dtype_code = next(code for code, name in DTYPES.items() if name == array.dtype.name)
        size = array.size * STRING_SIZE if array.dtype == object else array.nbytes
        shape = (c_int64 * array.ndim)(*array.shape)
        tensor = self._call_function(
            "TF_AllocateTensor", dtype_code, shape, array.ndim, c_size_t(size)
        )
        data = self._call_function("TF_TensorData", tensor)
        if array.dtype != object:
            ctypes.memmove(data, array.tobytes(), size)
            return tensor
        for index, item in enumerate(array.flat):
            address = c_void_p(data.value + index * STRING_SIZE)
            self._call_function("TF_StringInit", address)
            self._call_function("TF_StringCopy", address, item, c_size_t(len(item)))
        return tensor

    def _read_array(self, tensor):
        rank = self._call_function("TF_NumDims", tensor, result=c_int)
        shape = [
            self._call_function("TF_Dim", tensor, axis, result=c_int64) for axis in range(rank)
        ]
        dtype = DTYPES[self._call_function("TF_TensorType", tensor, result=c_int)]
        data, size = (
            self._call_function("TF_TensorData", tensor),
            self._call_function("TF_TensorByteSize", tensor, result=c_size_t),
        )
        if dtype != "object":
            return np.frombuffer(ctypes.string_at(data, size), dtype).reshape(shape)
        addresses = (c_void_p(data.value + offset) for offset in range(0, size, STRING_SIZE))
        items = [
            ctypes.string_at(
                self._call_function("TF_StringGetDataPointer", address),
                self._call_function("TF_StringGetSize", address, result=c_size_t),
            )
            for address in addresses
        ]
        return np.array(items, object).reshape(shape)

    def run_graph(self, feeds, fetches):
        inputs = (c_void_p * len(feeds))(*map(self._create_tensor, feeds.values()))
        results = (c_void_p * len(fetches))()
        self._call_with_status(
            *("TF_SessionRun", self._session, None),
            *(self._get_outputs(feeds), inputs, len(feeds)),
            *(self._get_outputs(fetches), results, len(fetches)),
            *(None, 0, None),
        )
        arrays = [self._read_array(c_void_p(result)) for result in results]
        for tensor in (*inputs, *results):
            self._call_function("TF_DeleteTensor", c_void_p(tensor))
        return arrays


def pack_array(array):
    items = array.flat if array.dtype == object else [array.tobytes()]
    return array.dtype.name, array.shape, [base64.b64encode(item).decode() for item in items]


def unpack_array(packed):
    dtype, shape, items = packed
    items = [base64.b64decode(item) for item in items]
    flat = np.array(items, object) if dtype == "object" else np.frombuffer(items[0], dtype)
    return flat.reshape(shape)


def handle_request(session, request):
    feeds, seconds = {name: unpack_array(value) for name, value in request["feeds"].items()}, []
    try:
        for _ in range(request["repeats"]):
            start = time.perf_counter()
            arrays = session.run_graph(feeds, list(request["fetches"].values()))
            seconds.append(time.perf_counter() - start)
    except RuntimeError as error:
        return {"error": str(error)}
    return {
        "outputs": dict(zip(request["fetches"], map(pack_array, arrays), strict=True)),
        "seconds": seconds,
    }


if __name__ == "__main__":
    session = Session(*sys.argv[1:])
    for line in sys.stdin:
        assert not {"tensorflow", "keras", "keras_wiener"} & set(sys.modules)
        print(json.dumps(handle_request(session, json.loads(line))), flush=True)
