import signal
import threading
import time

import pytest

from maxbatch.engine.scheduler import ASLEEP_SECONDS, IDLE_SECONDS, Job, Scheduler
from maxbatch.errors import StoppedError


@pytest.fixture(autouse=True)
def _own_machine_lock(tmp_path, monkeypatch):
    monkeypatch.setenv("MAXBATCH_CACHE", str(tmp_path))


def most_at_once(scheduler, works, kind="trial"):
    running, counts = set(), []

    def counted(work, control):
        running.add(threading.get_ident())
        counts.append(len(running))
        work(control)
        running.remove(threading.get_ident())

    for work in works:
        scheduler.submit(
            Job(kind, lambda control, work=work: counted(work, control), lambda _: None)
        )
    scheduler.run()
    assert len(counts) == len(works)
    return max(counts)


def test_a_sleeper_gives_up_its_core():
    together = threading.Barrier(3, timeout=30)

    def sleeper(control):
        control.on_idle(ASLEEP_SECONDS)
        together.wait()

    assert most_at_once(Scheduler(1, 3), [sleeper] * 6) == 3


def test_a_trial_that_waits_for_input_takes_its_core_back():
    def reader(control):
        for seconds in [IDLE_SECONDS, 0] * 10:
            control.on_idle(seconds)
            time.sleep(0.02 * (not seconds))

    first_only = [reader, *[lambda _: time.sleep(0.02)] * 8]
    order = []
    works = [lambda c, w=w, n=n: (w(c), order.append(n)) for n, w in enumerate(first_only)]
    most_at_once(Scheduler(1, 5), works)
    assert order.index(0) <= 1  # only the one that started in its first pause ran beside it


def test_timed_work_has_the_machine_to_itself():
    assert most_at_once(Scheduler(4, 8), [lambda _: time.sleep(0.02)] * 4, "alone") == 1


def test_the_first_error_ends_the_rest_and_what_was_done_still_counts():
    scheduler, answers, started = Scheduler(3, 3), [], threading.Barrier(3, timeout=30)

    def fails(_):
        started.wait()
        raise PermissionError

    def ends(control, answer):
        started.wait()
        assert control.cancelled.wait(30)
        if not answer:
            raise StoppedError
        return answer

    for work in (fails, lambda c: ends(c, None), lambda c: ends(c, "done"), lambda _: "never"):
        scheduler.submit(Job("trial", work, answers.append))
    with pytest.raises(PermissionError):
        scheduler.run()
    assert sorted(answers, key=str) == [None, "done"]


def test_a_signal_that_another_thread_takes_ends_the_run():
    scheduler, cancelled = Scheduler(1, 1), []

    def work(control):
        time.sleep(0.1)
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        cancelled.append(control.cancelled.wait(10))

    scheduler.submit(Job("build", work, lambda _: None))
    with pytest.raises(KeyboardInterrupt):
        scheduler.run()
    assert cancelled == [True]
