"""The abstract interpreter that turns a kernel's AST into IR, and the values it computes with."""
