"""The IR: its nodes, types and ops, and the tools that build, rewrite, check and print it."""

from glisk.transpiler.ir.nodes import *  # noqa: F403
