import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info

from survstat._util import threads
from survstat._util.threads import ThreadPool, serial_blas


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_the_last_of_overlapping_threads_lifts_the_limit():
    before = blas_threads()
    with ThreadPoolExecutor(1) as other:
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


def test_a_teams_threads_have_the_limit(mkl):
    together = threading.Barrier(3)

    def limit(_):
        together.wait(30)
        return mkl.count

    with ThreadPool(3) as thread_pool:
        assert thread_pool.map(limit, 3) == [1, 1, 1]
    assert mkl.count == 8
