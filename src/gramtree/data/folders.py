"""Images in a folder, with a subfolder for each class if they have labels."""

import re
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from gramtree.runtime import progress
from gramtree.runtime.checks import Array
from gramtree.runtime.memory import require_room

MAX_PIXELS = 4096 * 4096
_FORMATS = ["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM"]
# With some that cannot be read, since an error is better than a class with images missing.
_SUFFIX = re.compile(r"(?i)\.(a?png|jp(e|e?g|2)|jfif|bmp|gif|tiff?|webp|p[bgpnf]m|hei[cf]|avif)")


def is_image(path: Path) -> bool:
    return bool(_SUFFIX.fullmatch(path.suffix)) and path.is_file()


def list_images(folder: Path) -> tuple[list[Path], Array | None]:
    """The image files in order of name, and the class of each if they lie in subfolders."""
    loose, files, deeper = (_images(folder, "*/" * depth + "*") for depth in range(3))
    if deeper:
        raise ValueError(
            f"{deeper[0].parent} lies too deep; give the folder whose subfolders are the classes "
            f"and hold the images themselves, perhaps {deeper[0].parents[1]}"
        )
    if not (loose or files):
        raise ValueError(f"{folder} holds no images ({', '.join(_FORMATS)})")
    used, stray = (loose, files) if len(loose) > len(files) else (files, loose)
    if stray:
        warnings.warn(f"passed over {len(stray)} image(s), such as {stray[0]}", stacklevel=1)
    return used, np.array([file.parent.name for file in files]) if used is files else None


def _images(folder: Path, pattern: str) -> list[Path]:
    hidden = re.compile(r"(^|/)(\.|__MACOSX)").search
    found = filter(is_image, folder.glob(pattern))
    return sorted(file for file in found if not hidden(file.relative_to(folder).as_posix()))


def read_images(files: list[Path]) -> Array:
    """(n, channels, height, width): one channel if all are grey, 16 bits if any image has them."""
    images = [first := _pixels(files[0])]
    require_room(f"a folder of images like {files[0]}", 2 * len(files) * first.nbytes)
    with progress.task("Reading images", len(files) - 1) as advance:
        for file in files[1:]:
            images.append(image := _pixels(file))
            if image.shape[1:] != first.shape[1:]:
                odd, usual = (f"{each.shape[2]}×{each.shape[1]}" for each in (image, first))
                raise ValueError(f"{files[0]} is {usual} pixels, but {file} is {odd}; resize one")
            advance(1)
    if any(image.itemsize == 2 for image in images):
        images = [image * np.uint16(257 if image.itemsize == 1 else 1) for image in images]
    shape = max(image.shape for image in images)
    return np.array([np.broadcast_to(image, shape) for image in images])


def _pixels(file: Path) -> Array:
    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            file.open("rb") as stream,  # given a name, Pillow scrambles a TIFF that is turned
            Image.open(stream, formats=_FORMATS) as image,
        ):
            return _decoded(image)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise ValueError(f"{file} has over {MAX_PIXELS:,} pixels; scale the images down") from None
    except (OSError, SyntaxError, EOFError, TypeError) as error:
        raise ValueError(f"{file} is not a readable image in {', '.join(_FORMATS)}") from error
    except ValueError as error:
        raise ValueError(f"{file} {error}") from error


def _decoded(image: Image.Image) -> Array:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":  # a photograph's previews
        raise ValueError("has several pages or frames; save each as an image of its own")
    coding = getattr(image, "tile", None) and image.tile[0][3]  # type: ignore[attr-defined]
    bits = image.format == "TIFF" and np.max(image.getexif().get(258, 1))
    top = image.format == "PPM" and isinstance(coding, tuple) and coding[-1]
    deep = (image.format == "PNG" and ";16" in str(coding)) or bits > 8 or top > 255
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") and bits != 12 and not (np.asarray(image) >> 16).any():
        return np.asarray(image, np.uint16)[None]
    if deep or image.mode in "IF":
        raise ValueError("has over 8 bits and is not 16-bit grey; save the images as a .npy array")
    colour = np.asarray(image.convert("RGBA")).transpose(2, 0, 1)
    if colour[3].min() < 255:
        raise ValueError("has transparent pixels; put it on the background you mean")
    return colour[: 1 if (colour[1:3] == colour[0]).all() else 3].copy()
