"""The pictures that --plot draws. Matplotlib is optional, and loaded only to draw."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gramtree.data.writing import atomic
from gramtree.runtime.checks import Array

if TYPE_CHECKING:
    from gramtree.hierarchy.gofmm.compressed import CompressedMatrix

_FORMATS = (".png", ".pdf", ".svg")
_MOST_LABELLED = 25  # classes whose cells have room for numbers


def check_picture(path: Path | None) -> None:
    """Refuse, before the work, a picture that could not be drawn after it."""
    if path is None:
        return
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"--plot must end in one of {', '.join(_FORMATS)}, not be {path}")
    if importlib.util.find_spec("matplotlib") is None:
        raise ImportError("--plot needs Matplotlib: pip install 'gramtree[plot]'")


def draw_confusion(path: Path, names: list[str], confusion: Array, accuracy: float) -> None:
    from matplotlib.colors import PowerNorm

    shading = PowerNorm(0.3, vmin=0)  # so that a few errors show beside a heavy diagonal
    with _picture(path) as axes:
        image = axes.imshow(confusion, cmap="Blues", norm=shading)
        axes.figure.colorbar(image, ticks=[0, confusion.max()])
        axes.set(xlabel="predicted", ylabel="true", title=f"Accuracy {accuracy:.2%}")
        if len(names) <= _MOST_LABELLED:
            short = [name[:20] for name in names]
            axes.set_xticks(range(len(names)), short, rotation=45, ha="right", parse_math=False)
            axes.set_yticks(range(len(names)), short, parse_math=False)
            for row, column in np.argwhere(confusion):
                count = confusion[row, column]
                colour = "white" if shading(count) > 0.6 else "black"
                axes.text(column, row, count, color=colour, ha="center", va="center", size="small")


def draw_blocks(path: Path, H: "CompressedMatrix") -> None:
    """The blocks in the tree's order: exact ones dark red, the others shaded by their rank."""
    from matplotlib import colormaps
    from matplotlib.collections import PolyCollection

    top, bottom, left, right, ranks = H.blocks().T
    corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    shading = colormaps["Blues"].with_extremes(bad="darkred")
    blocks = PolyCollection(list(corners.transpose(2, 0, 1)), cmap=shading, edgecolor="grey")
    blocks.set(array=np.ma.masked_less(ranks, 0), clim=(0, max(ranks.max(), 1)))
    blocks.set(linewidth=min(10 / np.sqrt(len(ranks)), 0.5), rasterized=len(ranks) > 10_000)
    with _picture(path) as axes:
        axes.figure.colorbar(axes.add_collection(blocks), label="rank (red: kept exactly)")
        n = H.shape[0]
        axes.set(xlim=(0, n), ylim=(n, 0), aspect=1, title=f"Error {H.error:.1e}")


@contextmanager
def _picture(path: Path) -> Iterator[Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 6), layout="constrained")
    yield figure.subplots()
    with atomic(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)
