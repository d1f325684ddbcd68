"""Importing this module replaces it with Glisk."""

from glisk._cli.alias import alias_taichi

alias_taichi()
