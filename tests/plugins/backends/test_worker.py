import os

from invopt_plugins.backends.pyomo.worker import in_worker


def test_the_worker_is_kept_is_silent_and_is_replaced_after_a_crash(capfd):
    first = in_worker(os.getpid)
    assert in_worker(os.write, 1, b"noise") == 5
    assert in_worker(os.getpid) == first != os.getpid()
    assert in_worker(os._exit, 1) is None
    assert in_worker(os.getpid) not in (first, None)
    assert capfd.readouterr() == ("", "")
