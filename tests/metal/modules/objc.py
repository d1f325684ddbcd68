"""A stand-in for PyObjC's `objc`: enough to load a framework's metadata, and to check calls against it."""

import collections
import contextlib
import functools
import re
import threading

arch = "arm64"
selectors = collections.defaultdict(dict)  # Selector -> class -> what PyObjC knows of its signature.
_structs = {}
_state = threading.local()


class Misuse(AssertionError):
    """A call that PyObjC or Metal's validation layer would refuse."""


def require(condition, rule):
    if not condition:
        raise Misuse(rule)


def registerMetaDataForSelector(owner, selector, signature):
    selectors[selector.decode()][owner.decode()] = signature


def createStructType(name, encoding, fields):
    return _structs.setdefault(encoding, collections.namedtuple(name.split(".")[-1], fields, rename=True))


def registerNewKeywordsFromSelector(*_):
    pass


def _updatingMetadata(_):
    pass


@contextlib.contextmanager
def autorelease_pool():
    outer, _state.in_pool = in_pool(), True
    try:
        yield
    finally:
        _state.in_pool = outer


def in_pool():
    return getattr(_state, "in_pool", False)


def _fits(value, description, arguments):
    encoding = description["type"]
    if description.get("type_modifier") == b"o":
        return value is None
    if "c_array_length_in_arg" in description:
        return memoryview(value).nbytes >= arguments[description["c_array_length_in_arg"] - 2]
    if encoding in _structs:
        return isinstance(value, _structs[encoding]) and all(type(part) is int and part >= 0 for part in value)
    return {
        b"@": value is None or isinstance(value, str | list | NSObject),
        b"Z": type(value) is bool,
        b"Q": type(value) is int and 0 <= value < 2**64,
        b"q": type(value) is int and -(2**63) <= value < 2**63,
        b"v": value is None,
        b"^v": hasattr(value, "as_buffer"),
    }[encoding]


def _checked(owner, method):
    selector = method.__name__.replace("_", ":")
    signature = selectors[selector].get(owner) or selectors[selector].get("NSObject")
    require(signature, f"PyObjC knows no selector {selector}")

    @functools.wraps(method)
    def call(self, *arguments):
        require(len(arguments) == selector.count(":"), f"{selector} was given {len(arguments)} arguments")
        # Objective-C counts the receiver and the selector as arguments 0 and 1.
        for position, description in signature.get("arguments", {}).items():
            value = arguments[position - 2]
            require(_fits(value, description, arguments), f"{selector} cannot take {value!r} as {description}")
        result = method(self, *arguments)
        if returned := signature.get("retval"):
            value = result[0] if selector.endswith("error:") else result
            require(_fits(value, returned, arguments), f"{selector} does not return {value!r}")
            leaks = isinstance(value, NSObject) and not returned.get("already_retained") and not in_pool()
            require(not leaks, f"{selector} leaks its result outside an autorelease pool")
        return result

    return call


def unlisted(method):
    """Marks a method of a real class, which PyObjC finds in the Objective-C runtime and needs no metadata for."""
    method.unlisted = True
    return method


class NSObject:
    """Every public method of a subclass must be in the metadata, and its calls are checked."""

    def __init_subclass__(cls):
        for name, method in list(vars(cls).items()):
            if re.match("[a-z]", name) and not hasattr(method, "unlisted"):
                setattr(cls, name, _checked(cls.__name__, method))

    @classmethod
    def new(cls):
        return cls()
