"""Canny as a step of a Ray Data pipeline."""

from typing import Any

import numpy as np

import taichi_canny as tc
from taichi_canny import control


class Canny:
    """A callable for `Dataset.map_batches` that adds a column of edge maps. Each actor starts one runtime.

    `column` holds HW or HWC images, of one size or many. `options` go to `tc.canny`.

        ray.data.read_images("photos", mode="RGB").map_batches(
            Canny, fn_constructor_args=(100, 200), batch_size=32, num_gpus=1, compute=ray.data.ActorPoolStrategy()
        )
    """

    def __init__(
        self,
        low: float,
        high: float,
        *,
        column: str = "image",
        output: str = "edges",
        backend: str | None = None,
        **options: Any,
    ) -> None:
        if backend:
            control.choose(backend)
        self._thresholds = low, high
        self._column = column
        self._output = output
        self._options = options

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if self._column not in batch:
            raise ValueError(f"The batch has no column {self._column!r}; pass column= as one of {list(batch)}.")
        images = batch[self._column]
        if images.dtype == object:
            # Ray hands over images of mixed sizes as an array of arrays.
            edges = np.empty(len(images), object)
            for index, image in enumerate(images):
                if not hasattr(image, "shape"):
                    raise TypeError(
                        f"Row {index} of the batch has a {type(image).__name__} in column {self._column!r}, "
                        "but must have an array. Decode the images first, and filter out missing ones."
                    )
                edges[index] = self._edges(image[None])[0]
        else:
            edges = self._edges(images)
        return {**batch, self._output: edges}

    def _edges(self, images: np.ndarray) -> np.ndarray:
        options = dict(self._options)
        layout = options.pop("layout", None)
        if layout is None and (images.ndim == 3 or (images.ndim == 4 and images.shape[-1] <= 4)):
            layout = "HWC"[: images.ndim - 1]
        if layout is None:
            raise ValueError(f"Images of shape {images.shape[1:]} are not HW or HWC; pass layout=, such as 'CHW'.")
        return tc.canny(images, *self._thresholds, layout="N" + layout, **options)
