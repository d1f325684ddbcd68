"""Commands on their way to OpenGL, from any thread, and safe from Ctrl-C.

Threads. A thread that is blocked cannot flush its context, so commands wait here, where any thread can issue them.
All OpenGL calls are made in a *turn*, which holds a lock and ends with a fence, for the next context to wait on.

Interrupts. CPython runs signal handlers only as a Python function starts, as a loop jumps back and after a call
returns. So a store or a `del` just before a call to C happens together with that call, or not at all.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from ctypes import byref, c_uint
from types import NoneType
from typing import Any, TypeVar
from weakref import ref

from glisk.runtime.devices.base import Alongside, Optimiser, Span
from glisk.runtime.devices.opengl import calls
from glisk.runtime.devices.opengl.calls import Calls
from glisk.runtime.devices.opengl.context import Context
from glisk.runtime.devices.opengl.errors import Errors
from glisk.runtime.devices.opengl.guest import UsersBindings
from glisk.runtime.devices.opengl.objects import Fence, GLProgram
from glisk.runtime.devices.opengl.pace import FIRST_BATCH, Pace
from glisk.runtime.devices.opengl.programs import Programs
from glisk.transpiler.shader import Shader
from glisk.transpiler.target import Capabilities

T = TypeVar("T")

# The driver keeps dispatches to itself until it is flushed, which costs the GPU as much as two of them. So that waits
# until the GPU is done with the last batch. Then it gets twice as many each time, up to this many.
FEWEST_FLUSHED, MOST_UNFLUSHED = 4, 24

# Whatever Glisk may do next with what shaders wrote: another dispatch, a transfer, or drawing.
OWN_USES = calls.SHADER_STORAGE_BARRIER | calls.BUFFER_UPDATE_BARRIER | calls.TEXTURE_FETCH_BARRIER

# A dispatch, or what `transfer` gives.
Command = tuple[Any, Any, Any, int]


def transfer(function: Callable[..., None], *arguments: Any) -> Command:
    """A command other than a dispatch. It must not raise, and must bear being repeated after an interrupt."""
    return None, function, arguments, 0


class CommandQueue:
    def __init__(self, context: Context, gl: Calls, name: str, limits: Capabilities) -> None:
        self.context, self._gl = context, gl
        # The commands as they came; and those that are being issued, which the optimiser has seen.
        self.waiting: list[Command] = []
        self._issuing: deque[Command] = deque()
        self.pace = Pace()
        self.optimiser: Optimiser | None = None
        # Whether the user makes OpenGL calls in the context too. Then nothing waits, and no state is taken on trust.
        self.shared = False
        self.lock = threading.RLock()
        self._max_groups, self._is_software = limits.max_groups, limits.software
        self.errors = Errors(gl, name, "GL_ARB_robustness" in context.gl.extensions)
        self.programs = Programs(gl, context.gl.info["GL_VERSION"])
        self._fence = Fence(gl)
        self.in_turn = False
        # In a turn: the context that OpenGL calls go to.
        self.entered: object = None
        self._last_entered: object = None
        # Whether commands from another context may still be running.
        self._follows_another = False
        # Whether this turn must end with a fence, as any that may call OpenGL must; and whether a barrier is owed.
        self._owes_a_fence = self._unbarred = False
        # Whether every command that has been issued is done, or comes before the fence.
        self._is_fenced = False
        # Whether any has been issued since the last wait.
        self.is_at_work = False
        self._users: UsersBindings | None = None
        self._drains = 0
        self._program: GLProgram | None = None
        # What each slot holds.
        self._bound: list[Callable[[], Span | None]] = []

    def submit(self, commands: Iterable[Command]) -> None:
        """Take all of the commands, or raise and take none; and issue them now."""
        self.turn(self._take, commands)

    def may_start_waiting(self, commands: Iterable[Command]) -> bool:
        """Whether a burst starts with so little work that issuing it alone would take longer than it does."""
        if self.waiting or not isinstance(commands, (list, tuple)) or len(commands) >= FIRST_BATCH:
            return False
        for program, _, _, groups in commands:
            if program is not None and groups > program.brief_groups:
                return False
        self.pace.start_burst()
        return True

    def turn(self, work: Callable[..., T], *arguments: Any) -> T:
        """Issue the waiting commands, and do `work`, which may call OpenGL."""
        with self.lock:
            if self.in_turn:
                return self._nested_turn(work, arguments)
            try:
                self._begin()
                result = work(*arguments)
                self._end()
            except BaseException:
                self._recover()
                raise
            return result

    def drain(self) -> None:
        """In a turn: issue the waiting commands, and make their results visible to what follows."""
        self._drains += 1
        self._owes_a_fence = True
        if self.waiting:
            self._admit()
        if self._issuing:
            self._issue()
        if self._unbarred:
            self._bar()

    def _admit(self) -> None:
        drains, batch = self._drains, self.waiting[:]
        count = len(batch)
        self.pace.issuing(count)
        commands = self.optimiser.replace(batch) if self.optimiser and count > 1 else batch
        if self._drains == drains:  # or else a signal handler has issued them
            del self.waiting[:count]
            self._issuing.extend(commands)

    def _issue(self) -> None:
        # Every launch comes through here, so each call to the driver or to a helper has to earn its place.
        waiting, bound, users, max_groups = self._issuing, self._bound, self._users, self._max_groups
        gl, drains = self._gl, self._drains
        barrier, dispatch, storage = gl.memory_barrier, gl.dispatch, calls.SHADER_STORAGE_BARRIER
        gap = until_flush = FEWEST_FLUSHED
        # A barrier goes before its dispatch, so that it also follows a draw that read the arrays. After a wait there
        # is nothing to follow, unless a draw has forgotten the program.
        was_idle, must_wait = not self.is_at_work and self._program is not None, True
        self._is_fenced, self.is_at_work = False, True
        while True:
            if not waiting:  # tested after the jump back, where a signal handler may have emptied it
                break
            program, spans, scalars, groups = waiting[0]
            if self._follows_another and (program is None or program.scalar_buffer):
                self.catch_up()
                drains, was_idle = self._drains, False
                continue
            sequel = None
            if type(spans) is not Alongside:
                must_wait = True
            if groups > 0:
                if program.is_special:
                    self._prepare_textures(program.shader, spans)
                    if program.shader.tables:
                        self._bind_tables([spans[each] for each in program.shader.tables])
                    if program.shader.progress_buffer is not None:
                        sequel = transfer(self._resume, (program, spans, scalars, groups))
                    if program.scalar_buffer:
                        spans = *spans, program.scalar_buffer.holding(scalars)
                if program is not self._program:
                    if program.home is not self.entered:
                        program = self.programs.away_from_home(program, self.entered)
                    self._program = program
                    gl.use_program(program.glo)
                slot = program.first_slot
                if users:
                    users.save(calls.SHADER_STORAGE_BUFFER, range(slot, slot + len(spans)))
                for span in spans:
                    if span is not bound[slot]():
                        bound[slot] = ref(span)
                        span.buffer.bind(slot, span.offset, span.size)
                    slot += 1
                values = program.values
                for location, setter, box in program.setters:
                    value = scalars[location]
                    if value is not values[location]:  # by identity, since 0.0 == -0.0
                        box.value = values[location] = value
                        setter(location, box)
                if must_wait and (self._unbarred or not was_idle):
                    barrier(storage)
                must_wait = False
            elif program is None:
                was_idle = False
                self._bar()
                spans(*scalars)
            if self._drains != drains:  # a signal handler has used the device, and issued this command
                drains, was_idle = self._drains, False
                continue
            if sequel:
                waiting[0] = sequel
            else:
                del waiting[0]
            if groups > 0:
                self._unbarred = True
                if groups <= max_groups:
                    dispatch(groups, 1, 1)
                else:
                    dispatch(max_groups, -(-groups // max_groups), 1)
                if not (until_flush := until_flush - 1) and len(waiting) >= FEWEST_FLUSHED:
                    if self._fence.is_ahead():
                        gap = until_flush = FEWEST_FLUSHED
                    else:
                        gap = until_flush = min(2 * gap, MOST_UNFLUSHED)
                        gl.flush()

    def catch_up(self) -> None:
        """In a turn, before the host writes to a buffer: the driver orders that only after this context's commands."""
        if self._follows_another:
            self._gl.finish()
            self._follows_another = False

    def finish(self) -> None:
        """In a turn: wait for all that has been issued."""
        self._gl.finish()
        self._note_idle()

    def wait(self) -> None:
        """In a turn that does nothing else: `finish`, without a second fence if one is on its way."""
        if self.shared or not self._is_fenced:
            return self.finish()
        self._fence.wait()
        self._note_idle()

    def is_settled(self) -> bool:
        """Whether the host has seen every command through, and has nothing to hear."""
        with self.lock:
            if self.waiting or self.is_at_work or self._fence.is_pending or self.in_turn:
                return False
            return not (self.shared or self.errors.is_lost or self.errors.unheard) and self.context.is_current()

    def is_running(self) -> bool:
        """In a turn that does nothing else: whether the device is known to have commands left."""
        self._owes_a_fence = not self._is_fenced
        return self._is_fenced and self._fence.is_ahead()

    def _note_idle(self) -> None:
        self._owes_a_fence, self._is_fenced, self.is_at_work = False, True, False
        self._fence.is_pending = self._follows_another = False
        self.pace.end_burst()

    def forget_bindings(self) -> None:
        self._program = None
        self._bound[:] = [NoneType] * self.programs.slots  # called, it gives None, as a dead reference does

    def _unbind(self) -> None:
        """A buffer that one context deletes keeps its memory for as long as another has it bound."""
        self.forget_bindings()
        if not self.shared:
            self._gl.bind_buffers(calls.SHADER_STORAGE_BUFFER, 0, self.programs.slots, None)
            self._gl.bind_buffer(calls.SHADER_STORAGE_BUFFER, 0)

    def _take(self, commands: Iterable[Command]) -> None:
        self.pace.excuse_pause()
        self.waiting.extend(commands)
        self.drain()

    def _prepare_textures(self, shader: Shader, spans: Sequence[Any]) -> None:
        if shader.samplers:
            from glisk.runtime.devices.opengl import samplers

            samplers.bind(self._gl, shader.samplers, spans, self._users)
        for slot in shader.written_textures:
            spans[slot].buffer.outdate()

    def _bind_tables(self, tables: Sequence[Any]) -> None:
        if self._users:
            self._users.save(calls.UNIFORM_BUFFER, range(len(tables)))
        for slot, span in enumerate(tables):
            self._gl.bind_buffer_range(calls.UNIFORM_BUFFER, slot, span.buffer.glo, span.offset, span.size)
        self._gl.memory_barrier(calls.UNIFORM_BARRIER)

    def _resume(self, dispatch: Command) -> None:
        """After a slice of a long task: if there is more to do, put its dispatch next in the queue, once."""
        waiting, progress = self._issuing, dispatch[1][dispatch[0].shader.progress_buffer]
        unfinished = c_uint()
        self._gl.get_buffer_data(progress.buffer.glo, progress.offset, 4, byref(unfinished))
        if unfinished.value and waiting and not (len(waiting) > 1 and waiting[1] is dispatch):
            waiting.insert(1, dispatch)

    def _bar(self) -> None:
        if self._unbarred:
            self._unbarred = False
            self._gl.memory_barrier(calls.ALL_BARRIERS if self.shared else OWN_USES)

    def _begin(self) -> None:
        self.in_turn = True
        self.entered = entered = self.context.enter()
        if entered is not self._last_entered:
            self._follows_another = self._fence.is_ahead()
            (self._fence.wait if self._is_software else self._fence.precede)()
            self._unbind()  # which also makes this context see what the other has changed
            self._last_entered = entered
        if self.shared:
            self.errors.take()  # they are the user's
            self.forget_bindings()
            self._users, self._unbarred = UsersBindings(self._gl), True
        self.drain()

    def _end(self) -> None:
        if self.entered:
            if self.waiting:
                self.drain()
            if self._users:
                self._users.restore()
                self._users = None
                if self.context.borrowed:
                    self.finish()  # the user's own calls, in the other context, wait for no fence
                self.errors.check()  # later, the errors could not be told from the user's
            if self.context.borrowed:
                self._unbind()
            if self._owes_a_fence and self.context.has_spare:
                self._fence.renew()
                self._owes_a_fence, self._is_fenced = False, True
            if not self.shared:
                self.pace.resume()
            self.entered = None
        self.context.leave()
        self.in_turn = False

    def _recover(self) -> None:
        """End a turn that was cut short at any point, so that no kernel is left half issued."""
        try:
            if self.entered is self._last_entered is not None:
                self.drain()
                self.finish()  # a transfer may still be using the staging buffers
                self._end()
        except Exception:
            self._issuing.clear()  # a command that cannot be issued must not hold up all later ones
            self.waiting.clear()
            raise
        finally:
            self.entered, self.in_turn, self.pace.due = None, False, 0.0
            self.context.leave()

    def _nested_turn(self, work: Callable[..., T], arguments: Sequence[Any]) -> T:
        """A turn inside another. If a signal handler takes it, the outer one may be about to set uniforms."""
        program = self._program
        if self.entered is None or self.entered is not self._last_entered:
            self._begin()
        self.drain()
        result = work(*arguments)
        if program and program is not self._program:
            self._program = program
            self._gl.use_program(program.glo)
        return result
