"""Draws loops that store, fetch and sample. A texture is an array too, so any other statement may use it."""

from tests.differential.edges import Edges
from tests.differential.expressions import FREE, Storage, Type

# Fractions would round, so their formats are left to tests/runtime/test_textures.py.
FORMATS = {
    "r32f": Type("f32"),
    "rg32f": Type("f32", (2,)),
    "rgb32f": Type("f32", (3,)),
    "rgba32f": Type("f32", (4,)),
    "depth32f": Type("f32"),
    "r32i": Type("i32"),
    "rg32u": Type("u32", (2,)),
    "rgb16i": Type("i16", (3,)),
    "r8u": Type("u8"),
}


class Textures(Edges):
    def textured(self):
        """Often the kernel only reads the texture, and then the device may filter it."""
        name, fmt = self.name("a"), self.pick(list(FORMATS))
        shape, kind = self.pick(((5,), (8,), (1,), (4, 3), (9, 16), (2, 3, 4))), FORMATS[fmt]
        self.declarations.append(f"{name} = ti.Texture(ti.Format.{fmt}, {shape})")
        texture, images = Storage([name], {"": kind}, shape, "ndarray"), [name]
        for annotation, names in (f"texture({len(shape)})", images), ("ndarray()", texture.names):
            if self.chance(5):
                self.arguments[f"{(parameter := self.name('p'))}: ti.types.{annotation}"] = name, name
                self.parameters.append(parameter)
                names.append(parameter)
        self.scope.roles[texture] = FREE
        color = Type("f32" if kind.is_float else "i32", (4,))
        seen = self.array((self.pick((7, 40, 130)),), color)

        def paint(scope, *here):
            image, index = self.pick(images), f"ti.Vector([{', '.join(here)}])"
            value = self.tensor(scope, color, 1) + f" + {image}.load({index})" * self.chance(5)
            return self.maybe_guarded(scope, lambda _: [f"{image}.store({index}, {value})"])

        def look(scope, i):
            image = self.pick(images)
            if kind.is_float and self.chance(7):
                # At quarters, so that even weights of 8 bits are exact.
                point = ", ".join(f"0.25 * ({self.index(scope, 13)} - 4)" for _ in shape)
                texel = f"64 * {image}.sample_lod(ti.Vector([{point}]), 0.0)"
            else:
                index = ", ".join(self.subscript(scope, extent) for extent in shape)
                texel = f"{image}.fetch(ti.Vector([{index}]), 0)"
            line = f"{self.at(scope, seen, i).text} {self.pick(('=', '+='))} {texel}"
            return self.maybe_guarded(scope, lambda _: [line]) + self.maybe(3, self.statement, scope)

        lines = []
        for step in self.pick(("look", "look", "paint look", "look paint look", "look any look")).split():
            if step == "any":
                lines += self.parallel()
            else:
                target, body = (seen, look) if step == "look" else (texture, paint)
                lines += self.special(target.extents, {target: "own"}, body)
        return lines
