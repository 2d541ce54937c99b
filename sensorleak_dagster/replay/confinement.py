"""The start of a process that can write only to one folder, and cannot open a connection.

The kernel does the stopping, so it holds for native libraries and child processes too. It applies to one thread and
its descendants, so this module runs before any import that starts threads.
"""

import ctypes
import errno
import os
import pickle
import platform
import signal
import struct
import sys
from pathlib import Path
from typing import Any

UNCONFINED = "SENSORLEAK_REPLAY_UNCONFINED"
CANNOT_CONFINE = 77

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0b1_1111_1111 << 4, 1 << 13, 1 << 14
_SIGNALS_AND_SOCKETS = 0b11
_SET_PARENT_DEATH_SIGNAL, _SET_SECCOMP, _SET_NO_NEW_PRIVILEGES = 1, 22, 38
# Each machine's number in seccomp, and its calls `socket`, `truncate` and `io_uring_setup`. The first Landlock
# versions let `truncate` through, and io_uring can open sockets of its own.
_DENIED_CALLS = {"x86_64": (0xC000003E, (41, 76, 425)), "aarch64": (0xC00000B7, (198, 45, 425))}
# Landlock does not cover a file's mode, owner or dates. These calls report success and do nothing, so that copying a
# file within the scratch folder still works.
_IGNORED_CALLS = {"x86_64": (*range(90, 95), 132, 235, 260, 261, 268, 280, 452), "aarch64": (*range(52, 56), 88, 452)}
_CHANGES_A_PATH = {"os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.truncate", "os.chmod", "os.chown", "os.utime"}


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _restrict_writes(libc: Any, scratch: Path) -> None:
    """With Landlock, which needs no privilege."""
    version = _checked(libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1))
    rights = _WRITE_FILE | _REMOVE_AND_MAKE | _REFER * (version >= 2) | _TRUNCATE * (version >= 3)
    handled = struct.pack("QQQ", rights, 0, _SIGNALS_AND_SOCKETS * (version >= 6))
    rules = _checked(libc.syscall(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0))
    for path, allowed in ((scratch, rights), (os.devnull, _WRITE_FILE)):
        _checked(libc.syscall(_ADD_RULE, rules, 1, struct.pack("=Qi", allowed, os.open(path, os.O_PATH)), 0))
    _checked(libc.syscall(_RESTRICT_SELF, rules, 0))


def _filter_calls(libc: Any) -> None:
    """With a seccomp filter. Most versions of Landlock cover neither UDP nor a database's local socket."""
    machine, calls = _DENIED_CALLS[platform.machine()]
    load, jump_if_equal, answer = 0x20, 0x15, 0x06
    allow, give_error = 0x7FFF0000, 0x00050000
    program = [(load, 0, 0, 4), (jump_if_equal, 1, 0, machine), (answer, 0, 0, give_error | errno.EACCES)]
    program.append((load, 0, 0, 0))
    for call in (*calls, *_IGNORED_CALLS[platform.machine()]):
        program += [(jump_if_equal, 0, 1, call), (answer, 0, 0, give_error | errno.EACCES * (call in calls))]
    program.append((answer, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    _checked(libc.prctl(_SET_SECCOMP, ctypes.c_ulong(2), struct.pack("HP", len(program), ctypes.addressof(code))))


def _watch_python(scratch: Path) -> None:
    """Names what was stopped, and is all that can be done where the kernel offers nothing."""

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("socket.connect", "socket.sendto", "socket.bind", "socket.getaddrinfo"):
            raise PermissionError(errno.EACCES, "A replayed step may not open a connection")
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        # A name relative to an open folder, as `rmtree` uses, cannot be resolved here.
        if writes or (event in _CHANGES_A_PATH and arguments[-1] in (-1, None)) or event == "os.truncate":
            for path in arguments[: 2 if event == "os.rename" else 1]:
                full = Path(os.devnull if isinstance(path, int) else os.fsdecode(path)).resolve()
                if not (
                    full.is_relative_to(scratch)
                    or full == Path(os.devnull).resolve()
                    or (event == "os.mkdir" and full.is_dir())
                ):
                    raise PermissionError(
                        errno.EACCES, "A replayed step may not write outside its scratch folder", str(full)
                    )

    sys.addaudithook(watch)


def confine(scratch: Path) -> None:
    """Raises `OSError` where the system cannot do it."""
    if sys.platform != "linux" or platform.machine() not in _DENIED_CALLS:
        raise OSError(errno.ENOSYS, "not a 64-bit Linux")
    libc, one, zero = ctypes.CDLL(None, use_errno=True), ctypes.c_ulong(1), ctypes.c_ulong(0)
    _checked(libc.prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL)))
    _checked(libc.prctl(_SET_NO_NEW_PRIVILEGES, one, zero, zero, zero))
    _restrict_writes(libc, scratch)
    _filter_calls(libc)


def main(scratch: Path) -> None:
    """Call the function that comes pickled on standard input. Its progress, and then its result, go back pickled."""
    try:
        confine(scratch)
    except OSError:
        if os.environ.get(UNCONFINED) != "1":
            sys.exit(CANNOT_CONFINE)
    # What the steps print may hold altered data, which must not reach the run's logs.
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    _watch_python(scratch)

    def send(kind: str, content: object) -> None:
        channel.write(pickle.dumps((kind, content)))
        channel.flush()

    try:
        send("result", pickle.load(sys.stdin.buffer)(lambda text: send("progress", text)))
    except Exception as error:
        send("error", f"{type(error).__name__}: {error}")
    # Threads that a step left running must not keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
