"""Rewrites a saved graph for a stock TF-Serving server: a CPU, with neither XLA nor Python."""

import inspect
from typing import Any

import tensorflow as tf

from keras_wiener import validation

# The index of each operation's image input. Without XLA or oneDNN, a CPU needs it channels-last.
_IMAGE_INPUT_INDICES = {
    **dict.fromkeys(("Conv2D", "Conv3D", "DepthwiseConv2dNative"), 0),
    **dict.fromkeys(("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D"), 0),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), 2),
}
# These run in the exporting process, so the warm-up would not detect them.
_UNSUPPORTED_PREFIXES = ("Xla", "PyFunc", "EagerPyFunc")


def make_portable(graph: Any) -> None:
    """Rewrite a SavedModel's `GraphDef` in place, without changing what it computes.

    Forced XLA compilation and accelerator placements are removed. Grouped and channels-first
    convolutions, which Keras leaves to XLA or a GPU, are replaced by plain channels-last ones.

    Raises:
        ValueError: If an operation needs XLA or a Python interpreter.
    """
    functions = list(graph.library.function)
    nodes = [*graph.node, *(node for function in functions for node in function.node_def)]
    if unsupported := sorted({n.op for n in nodes if n.op.startswith(_UNSUPPORTED_PREFIXES)}):
        expected = "a model that needs neither XLA nor Python, which TF-Serving does not provide"
        raise validation.make_argument_error("model", expected, f"operations {unsupported}")
    for item in (*functions, *nodes):
        item.attr.pop("_XlaMustCompile", None)
    for node in nodes:
        if node.device and tf.DeviceSpec.from_string(node.device).device_type != "CPU":
            node.device = ""
    for function in functions:
        for node in function.node_def:
            if node.op in _IMAGE_INPUT_INDICES:
                _replace_spatial_operation(node, function, graph.library)


def _replace_spatial_operation(node: Any, function: Any, library: Any) -> None:
    """Replace a grouped or channels-first `node` of `function` by a call of an equivalent graph."""
    # Indexing a map field would create the attribute, which is omitted where it has its default.
    is_channels_first = "data_format" in node.attr and node.attr["data_format"].s.startswith(b"NC")
    shapes = [_get_input_shape(function, name) for name in node.input if not name.startswith("^")]
    group_count = 1
    if node.op in ("Conv2D", "Conv3D") and shapes[0].rank and shapes[1].rank:
        channels = _get_channel_count(function, node.input[0], 1 if is_channels_first else -1)
        group_channels = shapes[1][-2]
        group_count = channels // group_channels if channels and group_channels else 1
    if group_count == 1 and not is_channels_first:
        return

    rank = len(node.attr["strides"].list.i)
    order = [0, *range(2, rank), 1] if is_channels_first else list(range(rank))
    attributes = _get_channels_last_attributes(node, order)
    operation, image_index = node.op, _IMAGE_INPUT_INDICES[node.op]

    def run_channels_last(*tensors: tf.Tensor) -> tf.Tensor:
        inputs = list(tensors)
        # Inlining names these operations NODE/NAME, which must not collide with the caller's.
        with tf.name_scope("channels_last"):
            inputs[image_index] = tf.transpose(inputs[image_index], order)
            if image_index:  # The first input of a transposed convolution is its output's shape.
                inputs[0] = tf.gather(inputs[0], order)
            outputs = _run_operation(operation, inputs, attributes, group_count)
            return tf.transpose(outputs, [order.index(axis) for axis in range(rank)])

    dtype = tf.as_dtype(node.attr["T"].type)
    specs = [tf.TensorSpec(shape, dtype) for shape in shapes]
    if image_index:
        specs[0] = tf.TensorSpec([rank], tf.int32)
    replacement = tf.function(run_channels_last, autograph=False).get_concrete_function(*specs)
    library.function.append(replacement.function_def)
    for name in set(node.attr) - {"_output_shapes"}:
        del node.attr[name]
    # Both operations name their result `output`, so references to this node stay valid.
    node.op = "PartitionedCall"
    node.attr["f"].func.name = replacement.function_def.signature.name
    node.attr["Tin"].list.type.extend(spec.dtype.as_datatype_enum for spec in specs)
    node.attr["Tout"].list.type.append(dtype.as_datatype_enum)


def _get_input_shape(function: Any, reference: str) -> tf.TensorShape:
    """Return the recorded shape of an `ARGUMENT` or a `NODE:OUTPUT:INDEX` of a `FunctionDef`."""
    name, *output = reference.split(":")
    if output:
        attributes = next(node.attr for node in function.node_def if node.name == name)
        key, index = "_output_shapes", int(output[-1])
    else:
        attributes, key = function.attr, "_input_shapes"
        index = [argument.name for argument in function.signature.input_arg].index(name)
    return tf.TensorShape(attributes[key].list.shape[index] if key in attributes else None)


def _get_channel_count(function: Any, reference: str, axis: int) -> int | None:
    """A dilated convolution's `SpaceToBatchND` keeps the channels, but may lose their count."""
    for node in function.node_def:
        if node.op == "SpaceToBatchND" and reference.startswith(f"{node.name}:"):
            reference = node.input[0]
    return _get_input_shape(function, reference)[axis]


def _get_channels_last_attributes(node: Any, order: list[int]) -> dict[str, Any]:
    attributes: dict[str, Any] = {"padding": node.attr["padding"].s.decode()}
    for name in ("strides", "dilations", "ksize", "explicit_paddings"):
        if name in node.attr and (values := list(node.attr[name].list.i)):
            width = len(values) // len(order)
            attributes[name] = [values[axis * width + i] for axis in order for i in range(width)]
    return attributes


def _run_operation(
    operation: str, inputs: list[tf.Tensor], attributes: dict[str, Any], group_count: int
) -> tf.Tensor:
    if group_count > 1:
        images, kernel = inputs
        # One convolution per channel would be slow, and the depthwise kernel covers the usual case.
        has_unit_steps = max(attributes["strides"] + attributes.get("dilations", [])) == 1
        if operation == "Conv2D" and kernel.shape[-2] == 1 and has_unit_steps:
            kernel = tf.reshape(kernel, [*kernel.shape[:2], group_count, -1])
            return tf.raw_ops.DepthwiseConv2dNative(input=images, filter=kernel, **attributes)
        groups = zip(*(tf.split(x, group_count, -1) for x in inputs), strict=True)
        return tf.concat([_run_operation(operation, list(g), attributes, 1) for g in groups], -1)
    if operation == "Conv3D":  # The CPU kernel has no dilation, which this function emulates.
        return tf.nn.convolution(*inputs, **attributes)
    function = getattr(tf.raw_ops, operation)
    parameters = inspect.signature(function).parameters
    return function(**dict(zip(parameters, inputs, strict=False)), **attributes)
