import threading

import pytest

from calotype.system.tasks import Background


class Panic(BaseException):
    """As PyO3 raises when Rust code, such as a tokenizer's, panics."""


def test_a_panic_reaches_the_waiter_instead_of_hanging_it():
    def work():
        raise Panic

    overdue = threading.Event()
    timer = threading.Timer(20, overdue.set)
    timer.start()
    try:
        with pytest.raises(Panic):
            Background(work).result(overdue)
    finally:
        timer.cancel()
