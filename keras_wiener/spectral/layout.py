"""Validates input tensors and rearranges them as `(batch, frames, channels, *spatial)`."""

import dataclasses
from collections.abc import Sequence

import keras

from keras_wiener import backend, validation
from keras_wiener.backend import Size, Tensor, TensorLike, get_shape, ops

type StaticShape = tuple[int | None, ...] | None

DATA_FORMATS = ("channels_last", "channels_first")
MAX_INFERRED_CHANNELS = 4


def get_last_axes(rank: int) -> list[int]:
    return list(range(-rank, 0))


def resolve_data_format(data_format: str | None) -> str:
    if data_format is None:
        return str(keras.config.image_data_format())
    validation.validate_choice("data_format", data_format, DATA_FORMATS)
    return data_format


def to_real_tensor(name: str, value: TensorLike) -> Tensor:
    """Convert to a tensor of the same dtype, which must be floating, integer or boolean."""
    owner = backend.find_tensor_backend(value)
    if owner not in (None, backend.NAME):
        # Converting it would detach it from its framework's gradients.
        raise validation.make_argument_error(
            name,
            f"a NumPy array or a tensor of Keras's backend, {backend.NAME}. To pass {owner} "
            f"tensors, set KERAS_BACKEND={owner} before importing Keras",
            f"a {owner} tensor",
        )
    tensor = backend.convert_to_tensor(value)
    dtype = backend.get_dtype_name(tensor)
    if not dtype.startswith(("float", "bfloat", "int", "uint", "bool")):
        raise validation.make_argument_error(name, "real numbers", f"dtype {dtype}")
    return tensor


@dataclasses.dataclass(frozen=True)
class Layout:
    """The positions of the batch, frame, spatial and channel axes in an input tensor.

    Attributes:
        shape: The input's shape.
        rank: The number of filtered axes. Any axes between them and the batch axis are frames.
        channel_axis: 1, -1, or None where the tensor has no such axis.
        channels_first: Whether results have their channels on axis 1.
    """

    shape: list[Size]
    rank: int
    channel_axis: int | None
    channels_first: bool

    @property
    def _frame_and_spatial_sizes(self) -> list[Size]:
        if self.channel_axis is None:
            return self.shape[1:]
        return self.shape[2:] if self.channels_first else self.shape[1:-1]

    @property
    def spatial(self) -> list[Size]:
        return self._frame_and_spatial_sizes[-self.rank :]

    @property
    def frames(self) -> list[Size]:
        return self._frame_and_spatial_sizes[: -self.rank]

    @property
    def channels(self) -> Size:
        return 1 if self.channel_axis is None else self.shape[self.channel_axis]

    def to_planes(self, tensor: Tensor) -> Tensor:
        """Rearrange a tensor of the input's shape as `(batch, frames, channels, *spatial)`."""
        batch, frames = self.shape[0], 1
        for size in self.frames:
            frames = frames * size
        if self.channel_axis is None or self.channels_first:
            tensor = ops.reshape(tensor, [batch, self.channels, frames, *self.spatial])
            return _move_axis(tensor, 1, 2)
        tensor = ops.reshape(tensor, [batch, frames, *self.spatial, self.channels])
        return _move_axis(tensor, self.rank + 2, 2)

    def from_planes(self, planes: Tensor) -> Tensor:
        """Undo `to_planes`, for any spatial size. The result always has a channel axis."""
        batch, _, channels, *spatial = get_shape(planes)
        if self.channels_first:
            return ops.reshape(_move_axis(planes, 2, 1), [batch, channels, *self.frames, *spatial])
        moved = _move_axis(planes, 2, self.rank + 2)
        return ops.reshape(moved, [batch, *self.frames, *spatial, channels])


def _move_axis(tensor: Tensor, source: int, target: int) -> Tensor:
    order = list(range(len(tensor.shape)))
    order.insert(target, order.pop(source))
    return ops.transpose(tensor, order)


def validate_pair(
    y_true: TensorLike, y_pred: TensorLike, rank: int | None, data_format: str | None
) -> tuple[Tensor, Tensor, Layout]:
    """Validate a target and a prediction, and convert them to one shape and float dtype."""
    validation.validate_choice("rank", rank, (None, 1, 2, 3))
    channels_first = resolve_data_format(data_format) == "channels_first"
    y_true, y_pred = to_real_tensor("y_true", y_true), to_real_tensor("y_pred", y_pred)
    dtype = "float64" if "float64" in map(backend.get_dtype_name, (y_true, y_pred)) else "float32"
    y_true, y_pred = _require_same_shape(ops.cast(y_true, dtype), ops.cast(y_pred, dtype))

    static_shape = backend.get_static_shape(y_pred)
    if static_shape is None or not 2 <= len(static_shape) <= 5 or 0 in static_shape[1:]:
        raise validation.make_argument_error(
            "y_pred",
            "shape (batch, length) or (batch, *spatial, channels) with 1 to 3 spatial axes "
            "and no empty axis",
            f"shape {static_shape}",
        )
    # The layout's sizes come from the checked `y_pred`, so these checks precede every FFT.
    if None in static_shape[1:]:
        message = "Invalid value for argument `y_pred`. Expected no empty axis."
        sizes = ops.stack(get_shape(y_pred)[1:])
        y_pred = backend.assert_shape(sizes > 0, message, y_pred, "no_empty_axis")
    channel_axis = 1 if channels_first else -1
    if rank is None:
        rank = max(len(static_shape) - 2, 1)
        if len(static_shape) > 2:
            y_pred = _require_unambiguous_channels(y_pred, channel_axis)
    if rank >= len(static_shape):
        raise validation.make_argument_error(
            "rank",
            f"at most {len(static_shape) - 1} for inputs of shape {static_shape}",
            f"rank={rank}",
        )
    has_channels = len(static_shape) > rank + 1
    layout = Layout(get_shape(y_pred), rank, channel_axis if has_channels else None, channels_first)
    return y_true, y_pred, layout


def is_shape_compatible(first: StaticShape, second: StaticShape) -> bool:
    """Whether static shape `first` may equal `second` at run time."""
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a is None or b is None or a == b for a, b in zip(first, second, strict=True)
    )


def _require_same_shape(y_true: Tensor, y_pred: Tensor) -> Sequence[Tensor]:
    true_shape, pred_shape = backend.get_static_shape(y_true), backend.get_static_shape(y_pred)
    if true_shape == pred_shape and pred_shape is not None and None not in pred_shape:
        return y_true, y_pred
    lacks_channel_axis = true_shape and pred_shape and pred_shape[len(true_shape) :] == (1,)
    if lacks_channel_axis and is_shape_compatible((*(true_shape or ()), 1), pred_shape):
        return _require_same_shape(y_true[..., None], y_pred)
    if not is_shape_compatible(true_shape, pred_shape):
        raise validation.make_argument_error(
            "y_true", f"`y_pred`'s shape {pred_shape}", f"shape {true_shape}"
        )
    return backend.assert_same_shape(y_true, y_pred, "y_true_and_y_pred_must_have_the_same_shape")


def _require_unambiguous_channels(tensor: Tensor, channel_axis: int) -> Tensor:
    """Require `rank` where the channel axis is long enough to be a spatial axis."""
    axes, channels = len(tensor.shape) - 1, tensor.shape[channel_axis]
    if channels is not None and channels <= MAX_INFERRED_CHANNELS:
        return tensor
    interpretations = [
        f"{axes - 1}-D data with {channels or 'many'} channels (pass `rank={axes - 1}`)"
    ]
    if axes <= 3:
        interpretations.append(f"{axes}-D data with no channel axis (pass `rank={axes}`)")
    if axes >= 3:
        other = "channels_last" if channel_axis == 1 else "channels_first"
        interpretations.append(f'{other.replace("_", "-")} data (pass `data_format="{other}"`)')
    error = validation.make_argument_error(
        "rank",
        f"the number of spatial axes, since shape {tuple(tensor.shape)} may be "
        f"{' or '.join(interpretations)}",
        "rank=None",
    )
    if channels is not None:
        raise error
    is_unambiguous = get_shape(tensor)[channel_axis] <= MAX_INFERRED_CHANNELS
    name = f"rank_is_required_with_more_than_{MAX_INFERRED_CHANNELS}_channels"
    return backend.assert_shape(is_unambiguous, str(error), tensor, name)
