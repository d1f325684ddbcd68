"""Turns a string of random bytes into the choices that make a program."""

import itertools


def indent(lines):
    return ["    " + line for line in lines or ["pass"]]


class Choices:
    def __init__(self, choices):
        self.choices = iter(choices)
        self.counter = itertools.count()

    def below(self, count):
        return next(self.choices, 0) % count

    def pick(self, options):
        return options[self.below(len(options))]

    def chance(self, tenths):
        return 9 - self.below(10) < tenths

    def weighted(self, **weights):
        return self.pick([name for name, weight in weights.items() for _ in range(weight)])

    def name(self, stem):
        return f"{stem}{next(self.counter)}"
