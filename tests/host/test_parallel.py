import ast
import gc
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


def test_two_threads_may_parse_python_at_once():
    """A garbage collection in the middle of one parse lets another thread in, which starts its own."""
    threads = []

    def parse_elsewhere(phase, _):
        if phase == "start" and len(threads) < 3 and threading.current_thread() is threading.main_thread():
            threads.append(thread := threading.Thread(target=ast.parse, args=("x",)))
            thread.start()
            thread.join(0.05)

    source, thresholds = "x = [1, [2]]\n" * 2000, gc.get_threshold()
    gc.collect()
    gc.set_threshold(700)
    gc.callbacks.append(parse_elsewhere)
    try:
        tree = ast.parse(source)
    finally:
        gc.callbacks.remove(parse_elsewhere)
        gc.set_threshold(*thresholds)
        for thread in threads:
            thread.join()
    assert (len(tree.body), len(threads)) == (2000, 3)
