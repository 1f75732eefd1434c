import os
import signal
import threading
import time

import pytest

from recsys_plugins.errors import UserError
from recsys_plugins.processes import ChildProcess, in_child_process


def test_a_child_raises_errors_starts_children_and_gives_no_stale_answer_after_ctrl_c():
    def refuse():
        raise UserError("no")

    with ChildProcess(environment={"COLOUR": "blue"}) as child:
        with pytest.raises(UserError) as refusal:
            child.call(refuse)
        assert str(refusal.value) == "no"
        assert child.call(in_child_process, os.getppid) == child.call(os.getpid) != os.getpid()

        def interrupt(*_):
            raise KeyboardInterrupt

        previous = signal.signal(signal.SIGUSR1, interrupt)
        threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1)).start()
        try:
            with pytest.raises(KeyboardInterrupt):
                child.call(time.sleep, 600)
        finally:
            signal.signal(signal.SIGUSR1, previous)
        assert child.call(os.getenv, "COLOUR") == "blue"
