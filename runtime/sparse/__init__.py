"""Sparse fields."""

from glisk.runtime.left_out import LeftOut

activate = LeftOut("ti.activate", "sparse fields")
append = LeftOut("ti.append", "sparse fields")
deactivate = LeftOut("ti.deactivate", "sparse fields")
is_active = LeftOut("ti.is_active", "sparse fields")
length = LeftOut("ti.length", "sparse fields")
sparse = LeftOut("ti.sparse", "sparse fields")
