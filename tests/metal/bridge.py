"""Answers a C library's Objective-C messages from the stand-in, and counts references as Apple's runtime does."""

import ctypes
import itertools
import os
import traceback
from contextlib import nullcontext

import Metal
import objc

ANSWER = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))
CLASSES = {1: "NSString", 2: "MTLCompileOptions"}


class Bridge:
    def __init__(self, library):
        """`library` was linked with bridge.c."""
        self.live, self._counts, self._pools, self._texts = {}, {}, [], []
        self._handles = itertools.count(16, 16)
        self._callback = ANSWER(self._answer_or_exit)
        ctypes.c_void_p.in_dll(library, "bridge_answer").value = ctypes.cast(self._callback, ctypes.c_void_p).value

    def handle(self, thing, owned=True):
        if thing is None:
            return 0
        handle = next(self._handles)
        self.live[handle], self._counts[handle] = thing, 1
        if not owned:
            objc.require(self._pools, "an object is autoreleased outside a pool")
            self._pools[-1].append(handle)
        return handle

    def release(self, handle):
        self._counts[handle] -= 1
        if not self._counts[handle]:
            del self.live[handle], self._counts[handle]
        return 0

    def _answer_or_exit(self, receiver, selector, arguments):
        try:
            with objc.autorelease_pool() if self._pools else nullcontext():
                if receiver:
                    return self._message(receiver, selector.decode(), arguments)
                return self._function(selector.decode(), arguments[0])
        except BaseException:  # ctypes would print it and go on
            traceback.print_exc()
            os._exit(70)

    def _function(self, name, argument):
        if name == "objc_getClass":
            return {text: handle for handle, text in CLASSES.items()}[ctypes.string_at(argument).decode()]
        if name == "objc_autoreleasePoolPush":
            self._pools.append([])
            return len(self._pools)
        if name == "objc_autoreleasePoolPop":
            objc.require(argument == len(self._pools), "pools end in the opposite order to their starts")
            return sum(map(self.release, self._pools.pop()))
        return self.handle(getattr(Metal, name)())

    def _message(self, receiver, selector, words):
        thing = CLASSES.get(receiver) or self.live[receiver]
        match selector:
            case "retain":
                self._counts[receiver] += 1
                return receiver
            case "release":
                return self.release(receiver)
            case "new":
                return self.handle(getattr(Metal, thing).new())
            case "stringWithUTF8String:":
                return self.handle(ctypes.string_at(words[0]).decode(), owned=False)
            case "UTF8String":
                self._texts.append(ctypes.create_string_buffer(thing.encode()))
                return ctypes.addressof(self._texts[-1])
            case "contents":
                return thing._address
            case "device":
                objc.require(isinstance(thing, Metal.MTLCommandQueue), "only a queue is asked for its device")
                return self.handle(Metal.MTLDevice(), owned=False)
        result = getattr(thing, selector.replace(":", "_"))(*self._arguments(selector, words))
        if selector.endswith("error:"):
            result, error = result
            ctypes.c_uint64.from_address(words[selector.count(":") - 1]).value = self.handle(error, owned=False)
        return result if isinstance(result, int) else self.handle(result, owned=selector.startswith("new"))

    def _arguments(self, selector, words):
        if selector.startswith("dispatch"):
            return [Metal.MTLSize(*words[:3]), Metal.MTLSize(*words[3:6])]
        signature = next(iter(objc.selectors[selector].values()), {}).get("arguments", {})
        arguments = []
        for position, word in enumerate(words[: selector.count(":")]):
            description = signature.get(position + 2, {"type": b"Q"})
            if description.get("type_modifier") == b"o":
                arguments.append(None)
            elif "c_array_length_in_arg" in description:
                arguments.append(ctypes.string_at(word, words[description["c_array_length_in_arg"] - 2]))
            elif description["type"] == b"@":
                arguments.append(self.live[word])
            else:
                arguments.append(bool(word & 0xFF) if description["type"] == b"Z" else word)
        return arguments
