from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info

from survstat.threads import serial_blas


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_any_thread_can_hold_blas_to_one_and_lift_that():
    before = blas_threads()
    with ThreadPoolExecutor(1) as other:
        for _ in range(2):
            other.submit(serial_blas().__enter__).result()
            assert set(blas_threads()) <= {1}
            serial_blas().__exit__()
            assert blas_threads() == before
