"""The walk over a function's AST."""
