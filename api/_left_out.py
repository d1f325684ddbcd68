"""Stand-ins for the parts of Taichi that Glisk does not have. Naming one is harmless; using it says what is missing."""

from typing import NoReturn

from glisk.transpiler.errors import refuse


class LeftOut:
    """Gives more stand-ins as its attributes, so that imports and annotations work, and refuses to be called."""

    def __init__(self, name: str, feature: str) -> None:
        self._name = name
        self._feature = feature

    def __getattr__(self, name: str) -> "LeftOut":
        if name.startswith("_"):
            raise AttributeError(name)
        return LeftOut(f"{self._name}.{name}", self._feature)

    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        refuse(self._feature, self._name)

    def __getitem__(self, key: object) -> NoReturn:
        refuse(self._feature, self._name)

    def __repr__(self) -> str:
        return f"<{self._name}: Glisk does not support {self._feature}>"


_FEATURES = {
    "sparse fields": "activate append deactivate is_active length sparse",
    "quantised types": "BitpackedFields",
    "meshes": "Mesh MeshInstance mesh_local mesh_patch_idx",
    "sparse matrices": "linalg sparse_matrix_builder",
    "textures": "Format Texture",
    "ahead-of-time modules (aot) and compute graphs": "DeviceCapability aot graph",
}
NAMES = {name: LeftOut(f"ti.{name}", feature) for feature, names in _FEATURES.items() for name in names.split()}
