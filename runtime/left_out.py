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
