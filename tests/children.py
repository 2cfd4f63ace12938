"""Runs work in a forked child under caps, so that a crash or a hang is only a result."""

import contextlib
import faulthandler
import os
import pickle
import resource
import signal
import tempfile
import traceback
import warnings

SECONDS = 60  # of processor time, so that a busy machine fails nothing


def _cap_memory(more):
    with open("/proc/self/statm") as file:
        mapped = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + more, resource.getrlimit(resource.RLIMIT_AS)[1]))


def _serve(check, cases, first, log, memory, seconds):
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if memory:
        _cap_memory(memory)
    for position in range(first, len(cases)):
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.alarm(int(20 * seconds))  # for a wait that uses no processor
        try:
            check(cases[position])
            problem = None
        except BaseException:
            problem = traceback.format_exc(-6)
        pickle.dump(problem, log)
        log.flush()


def failures(check, cases, memory=None, seconds=SECONDS):
    """Each case for which `check` raises, crashes or hangs, with what happened. `memory` is in bytes."""
    cases, outcomes = list(cases), []
    while len(outcomes) < len(cases):
        with tempfile.TemporaryFile() as log, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
            if not (child := os.fork()):
                try:
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    _serve(check, cases, len(outcomes), log, memory, seconds)
                finally:
                    os._exit(0)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            log.seek(0)
            while log.peek(1):
                outcomes.append(pickle.load(log))
        if len(outcomes) < len(cases):
            is_hang = -code in (signal.SIGPROF, signal.SIGALRM)
            ending = signal.Signals(-code).name if code < 0 else f"status {code}"
            outcomes.append("it did not end" if is_hang else f"the process ended with {ending}")
    return [(case, problem) for case, problem in zip(cases, outcomes, strict=True) if problem]


def assert_none_fail(check, cases, **caps):
    __tracebackhide__ = True
    found = failures(check, cases, **caps)
    assert not found, "\n".join(f"{case}: {problem}" for case, problem in found[:20])


class Interrupted(BaseException):
    pass


@contextlib.contextmanager
def interrupting_after(seconds):
    """Work may be endless by right, but must then give way to a signal handler, which raises Interrupted."""

    def interrupt(*_):
        raise Interrupted

    signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
