"""The names of `taichi` itself that Glisk leaves out."""

from glisk.runtime.left_out import LeftOut

_FEATURES = {
    "meshes": "Mesh MeshInstance mesh_local mesh_patch_idx",
}
NAMES = {name: LeftOut(f"ti.{name}", feature) for feature, names in _FEATURES.items() for name in names.split()}
