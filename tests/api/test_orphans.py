import contextlib
import os
import signal
import subprocess
import sys
import time

import pytest

psutil = pytest.importorskip("psutil")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's parent-death signal")

# `sum` over a range holds the interpreter's lock throughout, as some solvers do.
BUSY = "import os, time; open(f'{os.getpid()}.pid', 'w').close(); "
SCRIPT = """
import threading
from invopt_framework.api.parallel import spread
from invopt_plugins.backends.pyomo.worker import in_worker
LOCKED, ASLEEP = {busy!r} + "sum(range(10**12))", {busy!r} + "time.sleep(600)"
{call}
"""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("call", "workers"),
    [
        ("spread(exec, [LOCKED] * 2, jobs=2)", 2),
        ("in_worker(exec, LOCKED)", 1),
        ("threading.Thread(target=in_worker, args=(exec, ASLEEP)).start(); time.sleep(600)", 1),
    ],
)
def test_busy_workers_end_when_their_parent_is_killed(tmp_path, call, workers):
    script = "import time" + SCRIPT.format(busy=BUSY, call=call)
    parent = subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, start_new_session=True)
    try:
        assert eventually(lambda: len(list(tmp_path.glob("*.pid"))) == workers)
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
        assert eventually(lambda: not any(map(is_running, children)))
    finally:
        os.killpg(parent.pid, signal.SIGKILL)
        parent.wait()
