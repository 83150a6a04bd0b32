"""How the values in a file become a kernel's inputs. A model keeps this for `predict`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramtree.data.sources import Dataset
from gramtree.gp.images import channels_first
from gramtree.runtime.checks import Array, real_number, require_finite
from gramtree.runtime.memory import require_room

_WHITE = {"uint8": 255.0, "uint16": 65535.0}
_PIXELS = (1, 2, 3)  # the axes of one image


@dataclass(frozen=True)
class Encoding:
    """What was decided from the training file, so that no later input depends on its companions."""

    shape: tuple[int, ...]  # of one input: (features,) or (channels, height, width)
    scale: float  # what the values were divided by
    unit_pixels: bool  # whether the inputs are pixels in [0, 1], whichever way a file writes them
    dtype: str
    source: str = ""  # the type of the values in the file; a model of format 1 does not say

    @classmethod
    def infer(
        cls,
        data: Dataset,
        shape: tuple[int, ...] | None = None,
        scale: float | None = None,
        float32: bool = False,
    ) -> "Encoding":
        values, white = _arranged(data, shape), None
        if scale is None and values.ndim == 4 and values.min() >= 0:
            if data.files is not None or (values.dtype.name == "uint16" and values.max() > 255):
                white = _WHITE[values.dtype.name]
            elif values.max() <= 1 or _whole(values, 255).all():
                white = 1.0 if values.max() <= 1 else 255.0
        scale = real_number("--scale", (white or 1.0) if scale is None else scale, positive=True)
        dtype = "float32" if float32 else "float64"
        return cls(values.shape[1:], scale, white is not None, dtype, values.dtype.name)

    def apply(self, data: Dataset) -> Array:
        """The inputs of `data` in this shape, scale and precision."""
        values = _arranged(data, self.shape)
        require_room(data.name, values.size * np.dtype(self.dtype).itemsize)
        scale = self._white(values, data.files is not None) if values.ndim == 4 else self.scale
        with np.errstate(over="ignore"):
            inputs = np.divide(values, scale, dtype=self.dtype, order="C")
        require_finite(f"{data.name}, as {self.dtype},", inputs)
        return inputs

    def _white(self, images: Array, from_files: bool) -> Any:
        """What each image is divided by. That follows from its type and its own pixels."""
        name, floats = images.dtype.name, images.dtype.kind == "f"
        if not self.unit_pixels:
            depth = _WHITE[name] / _WHITE.get(self.source, _WHITE[name]) if from_files else 1
            return self.scale * depth
        if name == "uint16":  # which an array may also use for bytes
            like_training = self.source == name or (not self.source and images.max() <= 255)
            if from_files or not like_training:
                return _WHITE[name]
        white = 255.0 if name == "uint8" else max(self.scale, 255.0)
        # Zeros and ones are a mask or a dark image: as in training, if the type is alike.
        alike = floats == ("float" in self.source) if self.source else not floats
        binary = min(self.scale, white) if alike else 1.0 if floats else white
        dim = images.max(_PIXELS, keepdims=True) < 2  # resized images overshoot 1 a little
        cases = [np.array(name == "bool"), _whole(images, 1), _whole(images, white), dim]
        return np.select(cases, [1.0, binary, white, 1.0], self.scale)


def _whole(images: Array, top: float) -> Any:
    """For each image, whether all its pixels are whole numbers from 0 to `top`."""
    whole = images.dtype.kind != "f" or (images == np.rint(images)).all(_PIXELS, keepdims=True)
    least, most = images.min(_PIXELS, keepdims=True), images.max(_PIXELS, keepdims=True)
    return whole & (least >= 0) & (most <= top)


def _arranged(data: Dataset, shape: tuple[int, ...] | None) -> Array:
    """The inputs as (n, features) or (n, channels, height, width), of `shape` if that is given."""
    if (values := data.inputs).ndim > 4:
        raise ValueError(f"{data.name} has shape {values.shape}; an input has at most three axes")
    if values.shape[1:] != shape:
        values = values[:, None] if values.ndim == 1 else channels_first(values)
    if shape is None or (found := values.shape[1:]) == shape:
        return values
    if math.prod(found) == math.prod(shape) and 1 in (len(found), len(shape)):
        return values.reshape(-1, *shape)
    if found[1:] == shape[1:] and len(shape) == 3 and (values == values[:, :1]).all():
        return np.broadcast_to(values[:, :1], (len(values), *shape))  # grey, as colour or not
    held, needed = ("×".join(map(str, each)) for each in (found, shape))
    raise ValueError(f"{data.name} holds inputs of shape {held}, but {needed} is needed")
