"""What has gone wrong in the driver. OpenGL only records that, so it is asked wherever the host waits anyway."""

from glisk.runtime.devices.opengl import calls
from glisk.runtime.devices.opengl.calls import Calls
from glisk.transpiler.errors import LostWork

LOST = (
    "the OpenGL context was lost, and every array with it: the driver reset the GPU. The usual causes are a kernel "
    "that runs for seconds on a GPU that drives a display, and a bad index under `check_out_of_bound=False`."
)


class Errors:
    def __init__(self, gl: Calls, device_name: str, reports_resets: bool) -> None:
        self._gl, self._name, self._reports_resets = gl, device_name, reports_resets
        self.is_lost = False
        # From a turn that no caller was waiting for.
        self.unheard: Exception | None = None

    def take(self) -> list[int]:
        """In a turn: the errors that have been recorded."""
        errors = []
        while not self.is_lost and (error := self._gl.get_error()):
            self.is_lost = error == calls.CONTEXT_LOST
            errors.append(error)
        if self.is_lost or (self._reports_resets and self._gl.get_reset_status()):
            self.is_lost = True
            raise LostWork(LOST)
        return errors

    def check(self) -> None:
        """In a turn: raise if there are any."""
        if unheard := self.unheard:
            self.unheard = None
            raise unheard
        if errors := self.take():
            cause = "it is out of memory" if calls.OUT_OF_MEMORY in errors else f"OpenGL error {errors[0]:#x}"
            raise LostWork(f"{self._name} dropped a command, so recent results are incomplete: {cause}")
