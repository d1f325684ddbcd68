"""How much a kernel may ask of the compiler. Each is far above real use, and there to refuse runaways quickly."""

# Copies of one statement that nested `static` loops and comprehensions may make.
MAX_UNROLL = 65_536
# Statements in one kernel, once its loops are unrolled and its functions inlined.
MAX_STATEMENTS = 200_000
# Calls of functions in one kernel, each unrolled copy counted.
MAX_CALLS = 8192
# Functions calling functions.
MAX_CALL_DEPTH = 64
# Run-time branches and loops inside one another; each `elif` is one level.
MAX_NESTING = 128
# Components of one vector or matrix.
MAX_COMPONENTS = 4096
