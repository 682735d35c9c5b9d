"""Frames of a film to the bytes of a GIF or an MP4 file."""

import io
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
from PIL import Image

from simlog._picture import NAN_COLOUR, palette
from simlog.errors import import_extra

_BT601 = 6  # FFmpeg's number for SMPTE 170M, by which it converts. Unless told, players guess.


def gif(
    images: Iterable[Image.Image], fps: int, samples: Sequence[Image.Image], maps: Collection[str]
) -> bytes:
    """One palette does for all frames, so nothing flickers. It suits `samples` and these `maps`."""
    # Most entries go to the colour maps, so that no part of one is lost for being rare.
    steps = np.linspace(0, 255, 200 // max(len(maps), 1)).round().astype(int)
    fixed = [(255, 255, 255), NAN_COLOUR, *(tuple(c) for n in maps for c in palette(n)[steps])]
    seen = Image.fromarray(np.concatenate(list(map(np.asarray, samples))))
    rest = seen.quantize(256 - len(fixed), Image.Quantize.FASTOCTREE).getpalette() or []
    colours = Image.new("P", (1, 1))
    colours.putpalette([*(int(part) for colour in fixed for part in colour), *rest][:768])
    first, *others = (one.quantize(palette=colours, dither=Image.Dither.NONE) for one in images)
    file = io.BytesIO()
    options = {"append_images": others, "duration": 1000 / fps, "loop": 0, "optimize": False}
    first.save(file, "GIF", save_all=True, **options)
    return file.getvalue()


def mp4(images: Iterator[Image.Image], fps: int) -> bytes:
    """H.264 in 4:2:0, which browsers and slides play. That needs even sides."""
    av, file, first = import_extra("av", "video"), io.BytesIO(), next(images)
    box = (0, 0, first.width // 2 * 2, first.height // 2 * 2)
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", fps, {"crf": "15", "preset": "faster"})
        stream.width, stream.height, stream.pix_fmt = *box[2:], "yuv420p"
        stream.codec_context.colorspace = _BT601
        for image in itertools.chain([first], images):
            container.mux(stream.encode(av.VideoFrame.from_image(image.crop(box))))
        container.mux(stream.encode())
    return file.getvalue()
