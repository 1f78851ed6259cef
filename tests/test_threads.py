import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info

from survstat._util import threads
from survstat._util.threads import ThreadPool, serial_blas


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


@pytest.fixture
def two_blas_threads():
    limit = threads._Limit(per_thread=False)
    limit.hold()
    limit._set([2] * len(limit._before))
    yield
    limit.release()


def test_the_last_of_overlapping_threads_lifts_the_limit(two_blas_threads):
    with ThreadPoolExecutor(1) as other:
        before = blas_threads()
        for _ in range(2):
            other.submit(serial_blas().__enter__).result()
            with serial_blas():
                other.submit(serial_blas().__exit__).result()
                assert set(blas_threads()) <= {1}
            assert blas_threads() == before


class Mkl(threading.local):
    """Like MKL under threadpoolctl, it has a limit for each thread."""

    internal_api = "mkl"
    count = 8

    def get_num_threads(self):
        return self.count

    def set_num_threads(self, count):
        self.count = count


@pytest.fixture
def mkl(monkeypatch):
    library = Mkl()
    monkeypatch.setattr(
        threads, "_blas", lambda per_thread: [library] * (threads._is_per_thread(library) == per_thread)
    )
    return library


def test_each_thread_sets_and_lifts_its_own_limit(mkl):
    with ThreadPoolExecutor(1) as other:
        with serial_blas():
            other.submit(serial_blas().__enter__).result()
            assert mkl.count == other.submit(mkl.get_num_threads).result() == 1
        assert mkl.count == 8
        other.submit(serial_blas().__exit__).result()
        assert other.submit(mkl.get_num_threads).result() == 8


def test_a_pools_threads_have_the_limit(mkl):
    together = threading.Barrier(3)

    def limit(_):
        together.wait(30)
        return mkl.count

    with ThreadPool(3) as thread_pool:
        assert thread_pool.map(limit, 3) == [1, 1, 1]
    assert mkl.count == 8


def stress(seed):
    """Many tasks of every size, with pauses that let the threads poll, or fall asleep."""
    draw = random.Random(seed)
    for _ in range(10):
        with ThreadPool(draw.randint(2, 6)) as pool:
            for _ in range(20):
                count = draw.randint(0, 12)
                done = []
                assert pool.map(lambda piece, done=done: done.append(piece) or -piece, count) == [
                    -piece for piece in range(count)
                ]
                assert sorted(done) == list(range(count))
                time.sleep(draw.choice([0, 0, 0.0004, 0.001]))


def test_every_piece_is_done_once_while_pools_compete():
    with ThreadPoolExecutor(3) as callers:
        list(callers.map(stress, range(3)))


def test_a_pool_goes_on_after_an_error():
    with ThreadPool(3) as pool:
        with pytest.raises(ZeroDivisionError):
            pool.map(lambda piece: 1 / (piece - 5), 50)
        assert pool.map(abs, 4) == [0, 1, 2, 3]


def test_the_threads_end_with_the_block():
    before = threads._thread._count()
    together = threading.Barrier(4)
    with ThreadPool(4) as pool:
        pool.map(lambda _: together.wait(30), 4)
    deadline = time.monotonic() + 30
    while threads._thread._count() > before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert threads._thread._count() <= before
