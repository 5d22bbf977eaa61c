"""Fields on a grid in VTK's XML formats, which ParaView reads."""

import base64
import zlib
from collections.abc import Mapping
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from numpy.typing import NDArray

_SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]
_CELLS: dict[int, tuple[int, list[tuple[int, ...]]]] = {
    1: (3, [(0,), (1,)]),
    2: (9, [*_SQUARE]),
    3: (12, [(*corner, level) for level in (0, 1) for corner in _SQUARE]),
}
"""By dimension: VTK's number for a line, a quadrilateral or a hexahedron, and its corners in VTK's order."""
_TYPES = {"<f8": "Float64", "<i4": "Int32", "u1": "UInt8"}


def cells_of(shape: tuple[int, ...]) -> NDArray[np.intp]:
    """For each cell of a grid, its corners as indices of the flattened points."""
    index = np.arange(np.prod(shape)).reshape(shape)
    shifted = (
        tuple(slice(step, step + size - 1) for step, size in zip(corner, shape, strict=True))
        for corner in _CELLS[len(shape)][1]
    )
    return np.stack([index[part].ravel() for part in shifted], axis=1)


def mesh(
    points: NDArray[np.float64], cells: NDArray[np.intp], fields: Mapping[str, NDArray[np.float64]]
) -> bytes:
    """A .vtu file."""
    count, dimension = points.shape
    root = _file("UnstructuredGrid", compressor="vtkZLibDataCompressor", header_type="UInt64")
    piece = SubElement(root[0], "Piece", NumberOfPoints=str(count), NumberOfCells=str(len(cells)))
    _array(SubElement(piece, "Points"), np.pad(points, ((0, 0), (0, 3 - dimension))), NumberOfComponents="3")
    topology = SubElement(piece, "Cells")
    _array(topology, cells, "<i4", Name="connectivity")
    _array(topology, cells.shape[1] * np.arange(1, len(cells) + 1), "<i4", Name="offsets")
    _array(topology, np.full(len(cells), _CELLS[dimension][0]), "u1", Name="types")
    data = SubElement(piece, "PointData", Scalars=next(iter(fields)))
    for name, values in fields.items():
        _array(data, values, Name=name)
    return _text(root)


def series(frames: Mapping[str, float]) -> bytes:
    """A .pvd file, from the time of each file."""
    root = _file("Collection")
    for name, time in frames.items():
        SubElement(root[0], "DataSet", timestep=repr(time), file=name)
    return _text(root)


def _file(kind: str, **attributes: str) -> Element:
    root = Element("VTKFile", attributes, type=kind, version="1.0", byte_order="LittleEndian")
    SubElement(root, kind)
    return root


def _array(parent: Element, values: np.ndarray, kind: str = "<f8", **attributes: str) -> None:
    raw = values.astype(kind).tobytes()
    packed = zlib.compress(raw, 1)
    # One block: the count of blocks, the size of each and of the last, and the size when packed.
    header = np.array([1, len(raw), len(raw), len(packed)], "<u8").tobytes()
    element = SubElement(parent, "DataArray", attributes, type=_TYPES[kind], format="binary")
    element.text = (base64.b64encode(header) + base64.b64encode(packed)).decode()


def _text(root: Element) -> bytes:
    return bytes(tostring(root, "utf-8", xml_declaration=True))
