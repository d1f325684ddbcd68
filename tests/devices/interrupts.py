"""Ctrl-C, at each point of a call in turn."""

import itertools
import sys


def interrupted_everywhere(work, files):
    """Call `work` again and again, interrupting it later each time, until it finishes. Yields after each call.

    Interrupts come where CPython delivers signals in `files`: as a function starts, and after a call to other code.
    """

    def ours(frame):
        return frame is not None and files in frame.f_code.co_filename.replace("\\", "/")

    for point in itertools.count():
        left, in_builtin = point, False

        def profile(frame, event, _):
            nonlocal left, in_builtin
            if ours(frame):
                in_builtin, possible = event == "c_call", event in ("call", "c_return")
            else:
                possible = event == "return" and ours(frame.f_back) and not in_builtin
            left -= possible
            if left < 0:
                raise KeyboardInterrupt

        try:
            sys.setprofile(profile)
            work()
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        yield
        if left >= 0:
            return
