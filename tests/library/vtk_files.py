"""Reading VTK's files without the library that wrote them. meshio reads `.vtu`, but no grids."""

from xml.etree import ElementTree

import numpy as np


def listed(pvd):
    """The time and path of each frame."""
    return [(float(e.get("timestep")), pvd.with_name(e.get("file"))) for e in ElementTree.parse(pvd).iter("DataSet")]


def read_raw(path):
    """The attributes of the data set and its piece, and the arrays by name, a row for each point or cell."""
    head, _, tail = path.read_bytes().partition(b'<AppendedData encoding="raw">')
    root, blocks, arrays = ElementTree.fromstring(head + b"</VTKFile>"), tail.partition(b"_")[2], {}
    for each in root.iter("DataArray"):
        start = int(each.get("offset")) + 8
        block = blocks[start : start + int.from_bytes(blocks[start - 8 : start], "little")]
        rows = np.frombuffer(block, each.get("type").lower()).reshape(-1, int(each.get("NumberOfComponents")))
        arrays[each.get("Name")] = rows
    return root[0].attrib | root[0][0].attrib, arrays
