"""One of VTK's XML files."""

import base64
import math
from typing import Any, BinaryIO
from xml.sax.saxutils import quoteattr

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from simlog._storage import Disk

Arrays = dict[str, NDArray[Any]]

_BLOCK_BYTES = 1 << 20
_WIDER = {"?": "uint8", "e": "float32"}


class DataSetFile:
    """One data set. Its arrays are inline and in base64, so that the file is plain XML."""

    def __init__(self, folder: Disk, stem: str, level: int | None, values: Arrays) -> None:
        self._folder, self._stem, self._level, self._values = folder, stem, level, values

    def write(
        self, kind: str, suffix: str, header: str, piece: str, sections: dict[str, Arrays]
    ) -> str:
        compressor = "" if self._level is None else ' compressor="vtkZLibDataCompressor"'
        with self._folder.new_stream(self._stem + suffix) as file:
            file.write(
                f'<?xml version="1.0" encoding="UTF-8"?>\n<VTKFile type="{kind}" version="1.0" '
                f'byte_order="LittleEndian" header_type="UInt64"{compressor}>\n'
                f"<{kind} {header}>\n".encode()
            )
            self._section(file, "FieldData", self._values)
            file.write(f"<Piece {piece}>\n".encode())
            for name, arrays in sections.items():
                self._section(file, name, arrays)
            file.write(f"</Piece>\n</{kind}>\n</VTKFile>\n".encode())
        return suffix

    def _section(self, file: BinaryIO, section: str, arrays: Arrays) -> None:
        file.write(f"<{section}>\n".encode())
        for name, array in arrays.items():
            if array.dtype.kind == "T":
                tag, kind, shape = "Array", "String", (array.size, 1)
                data = "".join(f"{text}\0" for text in array.ravel().tolist()).encode()
            else:
                dtype = np.dtype(_WIDER.get(array.dtype.char, array.dtype.str))
                tag, kind = "DataArray", dtype.name.title().replace("Ui", "UI")
                shape = (len(array), math.prod(array.shape[1:]))
                data = array.astype(dtype.newbyteorder("<"), copy=False).tobytes()
            tuples, components = shape if shape[1] else (0, 1)
            file.write(
                f'<{tag} type="{kind}" Name={quoteattr(name)} NumberOfTuples="{tuples}" '
                f'NumberOfComponents="{components}" format="binary">'.encode()
            )
            file.writelines([*self._encode(data), f"</{tag}>\n".encode()])
        file.write(f"</{section}>\n".encode())

    def _encode(self, data: bytes) -> list[bytes]:
        if self._level is None:
            return [base64.b64encode(len(data).to_bytes(8, "little") + data)]
        view, starts = memoryview(data), range(0, len(data), _BLOCK_BYTES)
        blocks = [isal_zlib.compress(view[n : n + _BLOCK_BYTES], self._level) for n in starts]
        sizes = [len(blocks), _BLOCK_BYTES, len(data) % _BLOCK_BYTES, *map(len, blocks)]
        header = np.array(sizes, "<u8").tobytes()
        return [base64.b64encode(header), base64.b64encode(b"".join(blocks))]
