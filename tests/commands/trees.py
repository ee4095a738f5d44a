"""A command whose processes try to outlive it."""

import psutil

from tests.servers import wait_for

# One child leaves the session and its parent, and another is an ordinary one.
TREE = (
    "(setsid sleep 600 & echo $! >> pids); sleep 600 & echo $! >> pids; echo $$ >> pids; "
    "mv pids started; wait"
)


def tree_in(folder):
    wait_for((folder / "started").exists, "the command to start")
    return [psutil.Process(int(pid)) for pid in (folder / "started").read_text().split()]


def wait_until_running(pool):
    """A command may start before Flowtime has been told so."""
    wait_for(lambda: "running" in [one.state for one in pool.assignments()], "the report")


def suspend(process, how):
    process.send_signal(how)
    wait_for(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED, "it to stop")


def alive(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_alive, processes))
