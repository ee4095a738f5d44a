"""The parent of one command. It is a process of its own, so that it outlives a killed worker.

It stops the command's whole tree when its standard input closes, which the worker's death causes
too. It writes two lines: the command's process id, and then how it ended and what it used. It
starts for every command, so it imports as little as it can.
"""

import os
import resource
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_STOP_SECONDS = 3.0  # from SIGTERM to SIGKILL
_LINGER_SECONDS = 5.0  # for what outlives a successful command, such as `> >(gzip > out.gz)`


class _Tree:
    def __init__(self, words: list[str], env: dict[str, str], import_path: list[str]) -> None:
        self.code: int | None = None
        self.is_stopped = False
        self._import_path = import_path
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        if sys.platform == "linux":  # orphans then become our children, and cannot escape
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self.pid = os.posix_spawnp(
            words[0],
            words,
            env,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_DUP2, 2, 1),
            ],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT),
        )

    def is_alive(self) -> bool:
        """Collect the processes that have ended, and say whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self.code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def wait(self, seconds: float | None) -> None:
        """Wait for a process to end, or for the order to stop."""
        watched = [self._signals] if self.is_stopped else [self._signals, 0]
        for ready in select.select(watched, [], [], seconds)[0]:
            self.is_stopped |= ready == 0 or signal.SIGTERM in os.read(ready, 4096)

    def stop(self) -> None:
        self.is_stopped = True
        self._send(signal.SIGTERM)
        deadline = time.monotonic() + _STOP_SECONDS
        while self.is_alive():
            if time.monotonic() > deadline:
                self._send(signal.SIGKILL)
            self.wait(0.05)

    def _send(self, number: int) -> None:
        sys.path[:] = self._import_path
        from contextlib import suppress

        import psutil

        descendants = psutil.Process().children(recursive=True)
        with suppress(OSError):
            os.killpg(self.pid, number)
        for process in descendants:
            with suppress(OSError, psutil.Error):
                if os.getpgid(process.pid) != self.pid:
                    process.send_signal(number)


def supervise(words: list[str], env: dict[str, str], import_path: list[str]) -> None:
    began = time.monotonic()
    try:
        tree = _Tree(words, env, import_path)
    except OSError as error:
        print(f"flowtime: cannot run {words[0]!r}: {error.strerror}", file=sys.stderr)
        _tell(0)
        _tell(127 if isinstance(error, FileNotFoundError) else 126, 0, 0, 0)  # as a shell does
        return
    _tell(tree.pid)
    while tree.is_alive() and tree.code is None and not tree.is_stopped:
        tree.wait(None)
    deadline = time.monotonic() + _LINGER_SECONDS
    while tree.code == 0 and tree.is_alive() and not tree.is_stopped:
        if (left := deadline - time.monotonic()) <= 0:
            os.write(2, b"flowtime: stopping what the command left in the background\n")
            break
        tree.wait(left)
    was_cut_short = tree.is_stopped and tree.code is None
    if tree.is_alive():
        tree.stop()
    # A command that answers SIGTERM by exiting with 0 has still not done its work.
    code = -signal.SIGTERM if was_cut_short else tree.code
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    _tell(code, time.monotonic() - began, used.ru_utime + used.ru_stime, peak)


def _tell(*numbers: float | None) -> None:
    try:
        os.write(1, " ".join(map(str, numbers)).encode() + b"\n")
    except BrokenPipeError:  # the worker has died, and the tree must still be stopped
        return
