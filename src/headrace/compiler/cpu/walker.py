"""The native code that walks a plan's table of steps, and the threads that share its kernels.

All structures are arrays of 64-bit words, and the classes below name their fields.

A parallel step is cut into the same number of chunks for every thread. Each thread takes its own
first, which keeps data in its cache from step to step, and then helps the others. The step ends when
all chunks are done, so a thread that is asleep or descheduled holds nobody up.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator

from headrace.compiler.cpu import journal
from headrace.compiler.cpu.arithmetic import denormals_flushed
from headrace.compiler.cpu.builder import BOOL, BYTE, I32, I64, POINTER, Code, Slot, Val
from headrace.compiler.cpu.point import WHOLE, Launch, buffer_pointer, share_of

LINE = 16  # words: two cache lines, as processors fetch them in pairs
_PAUSE_AFTER = 20_000_000  # estimated nanoseconds, after which Python gets to run its signal handlers
_SPINS_BEFORE_SLEEP = 20_000
_SPINS_BEFORE_YIELD = 2_000
_COUNT_BITS = 16


class Row(enum.IntEnum):
    """A step of the table."""

    KIND, FUNCTION, PICKS, CHUNKS, COST, NEXT, MAY_PAUSE, SIZE = range(8)


class Kind(enum.IntEnum):
    """RUN calls a kernel; UNLESS goes to NEXT if the byte at address number PICKS is zero; LEAVE returns."""

    RUN, JUMP, UNLESS, LEAVE = range(4)


class Frame(enum.IntEnum):
    """One call's state. The first BOUND addresses are taken from the arrays that Python passes.

    LEDGER is null, or where the steps are recorded (see `journal.py`).
    """

    TABLE, POOL, BOUND, LEDGER, ADDRESSES = range(5)


class Pool(enum.IntEnum):
    """Shared by all threads. A Seat follows for each."""

    THREADS, ACQUIRE, RELEASE = range(3)
    OWNED = LINE
    SERIAL, ROW, ADDRESSES, CHUNKS = range(2 * LINE, 2 * LINE + 4)  # the current job
    DONE = 3 * LINE
    SLEEPERS = 4 * LINE
    SEATS = 5 * LINE


class Seat(enum.IntEnum):
    CLAIM = 0  # the serial of the last job touched, above how many of this seat's chunks are left
    ASLEEP, LOCK, NUMBER, POOL = range(LINE, LINE + 4)
    SIZE = 2 * LINE


# Both are fixed by the C interfaces of CPython and NumPy.
_TUPLE_ITEMS, _ARRAY_DATA = tuple.__basicsize__ // 8, object.__basicsize__ // 8

SYMBOLS = ("walk", "serve", "copy")


def _word(base: Val, field: int | Val) -> Val:
    return base.offset(I64, field)


def _get(base: Val, field: int | Val, type: object = I64) -> Val:
    return _word(base, field).load(type)  # type: ignore[arg-type]


def _watch(base: Val, field: int, type: object = I64) -> Val:
    return base.code.value(type, f"load atomic {type}, {_word(base, field)} seq_cst, align 8")  # type: ignore[arg-type]


def _publish(base: Val, field: int, value: Val, order: str = "release") -> None:
    base.code.emit(f"store atomic {value}, {_word(base, field)} {order}, align 8")


def _add(base: Val, field: int, amount: Val | int) -> None:
    (amount,) = base.code.alike(base.code.constant(I64, 0), amount)[1:]
    base.code.value(I64, f"atomicrmw add {_word(base, field)}, {amount} seq_cst")


def _exchange(base: Val, field: int, old: Val | int, new: Val | int) -> Val:
    """Whether the word held `old`, and so now holds `new`."""
    code = base.code
    _, old, new = code.alike(code.constant(I64, 0), old, new)
    pair = code.value(I64, f"cmpxchg {_word(base, field)}, {old}, {new} seq_cst seq_cst")
    return code.value(BOOL, f"extractvalue {{i64, i1}} {pair.name}, 1")


def _seat(pool: Val, number: Val) -> Val:
    return _word(pool, number * Seat.SIZE + Pool.SEATS)


def _relax(code: Code, spins: Slot) -> None:
    """One turn of a waiting loop. A long wait lets a thread that shares this core run."""
    spins.set(spins.get() + 1)
    if code.target.is_x86:
        code.call(None, "@llvm.x86.sse2.pause")
    else:
        code.call(None, "@llvm.aarch64.hint", code.constant(I32, 1))
    with code.when((spins.get() % _SPINS_BEFORE_YIELD).equals(0)):
        code.call(I32, "@sched_yield")


@contextlib.contextmanager
def _recorded(frame: Val, position: Val) -> Iterator[None]:
    """The caller's event spans the whole step, its wait for the other threads included."""
    code = frame.code
    ledger, began = _get(frame, Frame.LEDGER, POINTER), Slot(code.constant(I64, 0))
    with code.when(_get(frame, Frame.LEDGER).differs(0)):
        began.set(journal.read_clock(code))
    yield
    with code.when(began.get().differs(0)):
        ended = journal.read_clock(code)
        journal.write_event(ledger, position, began.get(), ended)
        journal.add_to_totals(ledger, position, ended - began.get())


def _run(row: Val, addresses: Val, begin: Val, end: Val) -> None:
    row.code.call(
        None, _get(row, Row.FUNCTION, POINTER), addresses, _get(row, Row.PICKS, POINTER), begin, end
    )


def _emit_help(code: Code) -> None:
    """help(pool, seat number, serial): run chunks of that job until none is left to take."""
    with code.function("help", None, POINTER, I64, I64) as (pool, own, serial):
        # These may already be a later job's. Then this one is finished, and no claim below succeeds.
        row, addresses = _watch(pool, Pool.ROW, POINTER), _watch(pool, Pool.ADDRESSES, POINTER)
        chunks, threads = _watch(pool, Pool.CHUNKS), _get(pool, Pool.THREADS)
        frame = _word(addresses, -Frame.ADDRESSES)  # to be read only while holding a chunk
        with code.loop(0, threads) as turn:
            number = (own + turn) % threads
            seat, finished = _seat(pool, number), Slot(code.constant(I64, 0))
            began = Slot(code.constant(I64, 0))
            with code.forever() as exhausted:
                claim = _watch(seat, Seat.CLAIM)
                left = ((claim >> _COUNT_BITS) < serial).select(chunks, claim & (1 << _COUNT_BITS) - 1)
                with code.when(((claim >> _COUNT_BITS) > serial) | left.equals(0)):
                    code.jump(exhausted)
                with code.when(_exchange(seat, Seat.CLAIM, claim, (serial << _COUNT_BITS) + left - 1)):
                    with code.when(_get(frame, Frame.LEDGER).differs(0) & (own > 0) & began.get().equals(0)):
                        began.set(journal.read_clock(code))
                    chunk, count = number * chunks + chunks - left, chunks * threads
                    _run(
                        row, addresses, *((edge * WHOLE + count - 1) // count for edge in (chunk, chunk + 1))
                    )
                    finished.set(finished.get() + 1)
            with code.when(began.get().differs(0)):
                position = (code.value(I64, f"ptrtoint {row} to i64") - _get(frame, Frame.TABLE)) // (
                    8 * Row.SIZE
                )
                ledger = _get(frame, Frame.LEDGER, POINTER)
                journal.write_event(ledger, position, began.get(), journal.read_clock(code))
            with code.when(finished.get() > 0):
                _add(pool, Pool.DONE, finished.get())


def _emit_share(code: Code) -> None:
    """share(pool, row, addresses): run a step on all threads."""
    with code.function("share", None, POINTER, POINTER, POINTER) as (pool, row, addresses):
        chunks, threads = _get(row, Row.CHUNKS), _get(pool, Pool.THREADS)
        serial, goal = _get(pool, Pool.SERIAL) + 1, _watch(pool, Pool.DONE) + chunks * threads
        _publish(pool, Pool.ROW, row)
        _publish(pool, Pool.ADDRESSES, addresses)
        _publish(pool, Pool.CHUNKS, chunks)
        _publish(pool, Pool.SERIAL, serial)
        # A thread that is just falling asleep may be missed. It is woken for the next step.
        with code.when(_watch(pool, Pool.SLEEPERS) > 0), code.loop(1, threads) as number:
            seat = _seat(pool, number)
            with code.when(_exchange(seat, Seat.ASLEEP, 1, 0)):
                _add(pool, Pool.SLEEPERS, -1)
                code.call(None, _get(pool, Pool.RELEASE, POINTER), _get(seat, Seat.LOCK, POINTER))
        code.call(None, "@help", pool, code.constant(I64, 0), serial)
        spins = Slot(code.constant(I64, 0))
        with code.forever() as done:
            with code.when(_watch(pool, Pool.DONE).equals(goal)):
                code.jump(done)
            _relax(code, spins)


def _emit_serve(code: Code) -> None:
    """serve(seat): the life of a worker thread."""
    with code.function("serve", None, POINTER) as (seat,), denormals_flushed(code):
        pool, seen, spins = (
            _get(seat, Seat.POOL, POINTER),
            Slot(code.constant(I64, 0)),
            Slot(code.constant(I64, 0)),
        )
        with code.forever():
            serial = _watch(pool, Pool.SERIAL)
            with code.when(serial.differs(seen.get())):
                code.call(None, "@help", pool, _get(seat, Seat.NUMBER), serial)
                seen.set(serial)
                spins.set(code.constant(I64, 0))
            _relax(code, spins)
            with code.when(spins.get() > _SPINS_BEFORE_SLEEP):
                _publish(seat, Seat.ASLEEP, code.constant(I64, 1))
                _add(pool, Pool.SLEEPERS, 1)
                code.call(
                    I32,
                    _get(pool, Pool.ACQUIRE, POINTER),
                    _get(seat, Seat.LOCK, POINTER),
                    code.constant(I32, 1),
                )
                spins.set(code.constant(I64, 0))


def _emit_walk(code: Code) -> None:
    """walk(frame, position, tuple of arrays, least cost to share): run steps until Python is needed.

    Returns the position reached.
    """
    with code.function("walk", I64, POINTER, I64, POINTER, I64) as (frame, start, arrays, threshold):
        table, pool = _get(frame, Frame.TABLE, POINTER), _get(frame, Frame.POOL, POINTER)
        addresses = _word(frame, Frame.ADDRESSES)
        with code.loop(0, _get(frame, Frame.BOUND)) as number:
            _word(addresses, number).store(_get(_get(arrays, number + _TUPLE_ITEMS, POINTER), _ARRAY_DATA))
        position, spent, owns_pool = Slot(start), Slot(code.constant(I64, 0)), Slot(code.constant(BOOL, 0))
        with denormals_flushed(code), code.forever() as leave:
            row = _word(table, position.get() * Row.SIZE)
            kind = _get(row, Row.KIND)
            is_due = (spent.get() > _PAUSE_AFTER) & _get(row, Row.MAY_PAUSE).differs(0)
            with code.when(kind.equals(Kind.LEAVE) | is_due):
                code.jump(leave)
            spent.set(spent.get() + _get(row, Row.COST))
            position.set(kind.equals(Kind.JUMP).select(_get(row, Row.NEXT), position.get() + 1))
            with code.when(kind.equals(Kind.UNLESS)):
                flag = _get(addresses, _get(row, Row.PICKS), POINTER).load(BYTE)
                position.set(flag.equals(0).select(_get(row, Row.NEXT), position.get()))
            with code.when(kind.equals(Kind.RUN)), _recorded(frame, position.get() - 1):
                is_parallel = (_get(row, Row.CHUNKS) > 0) & (threshold <= _get(row, Row.COST))
                with code.when(is_parallel & ~owns_pool.get()):  # a caller that finds it busy runs alone
                    owns_pool.set(_exchange(pool, Pool.OWNED, 0, 1))
                shares = is_parallel & owns_pool.get()
                with code.when(shares):
                    code.call(None, "@share", pool, row, addresses)
                with code.when(~shares):
                    _run(row, addresses, code.constant(I64, 0), code.constant(I64, WHOLE))
        with code.when(owns_pool.get()):
            _publish(pool, Pool.OWNED, code.constant(I64, 0))
        code.give(position.get())


def _emit_copy(code: Code) -> None:
    """A kernel from its first buffer to its second. Its one size is the number of bytes."""
    with code.function("copy", None, POINTER, POINTER, I64, I64) as (addresses, picks, begin, end):
        first, last = (share_of(_get(picks, 4), edge) for edge in (begin, end))
        source, target = (buffer_pointer(addresses, picks, at).offset(BYTE, first) for at in (0, 1))
        code.call(POINTER, "@memcpy", target, source, last - first)


def emit_runtime(code: Code) -> Launch:
    for emit in (_emit_help, _emit_share, _emit_serve, _emit_walk, _emit_copy):
        emit(code)
    return Launch(0, 0)
