import threading

import pytest

from lifecycle.host.parallel import map_in_parallel


def test_results_are_in_the_order_of_the_items_and_only_so_many_calls_run_at_once():
    together, threads = threading.Barrier(3, timeout=30), set()

    def double(number):
        threads.add(threading.current_thread())
        together.wait()
        return 2 * number

    assert map_in_parallel(double, range(9), at_once=3) == list(range(0, 18, 2))
    assert len(threads) == 3
    assert map_in_parallel(double, [], at_once=3) == []


def test_no_call_begins_after_an_error():
    called = []
    with pytest.raises(ZeroDivisionError):
        map_in_parallel(lambda number: called.append(number) or 1 / number, [1, 0, 2], at_once=1)
    assert called == [1, 0]
