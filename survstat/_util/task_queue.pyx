"""Hands pieces of a task to threads without the GIL, in microseconds.

A pass over a few thousand rows takes about as long as waking a sleeping thread. So between tasks a thread polls
for a moment before it sleeps. OpenMP would do the same, but is missing from some toolchains and hangs after a fork.
"""

from cpython.object cimport PyObject
from cpython.pythread cimport (
    NOWAIT_LOCK,
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from cpython.time cimport monotonic
from libc.stdlib cimport calloc, free

cdef double POLLING = 0.0005  # seconds


cdef void wait_for(PyThread_type_lock lock) noexcept nogil:
    if PyThread_acquire_lock(lock, NOWAIT_LOCK):
        return
    cdef double until = monotonic() + POLLING
    while monotonic() < until:
        if PyThread_acquire_lock(lock, NOWAIT_LOCK):
            return
    PyThread_acquire_lock(lock, WAIT_LOCK)


cdef class Task:
    """Work in numbered pieces that are independent of each other."""

    cdef void piece(self, Py_ssize_t i, Py_ssize_t thread) noexcept nogil:
        """Do piece `i`. `thread` is below the pool's size, and no two pieces that run at once share it."""

    def run_alone(self, Py_ssize_t count):
        cdef Py_ssize_t i
        with nogil:
            for i in range(count):
                self.piece(i, 0)


cdef class Calls(Task):
    """Piece i is function(i). After an error, which is kept in `error`, the pieces left are skipped."""

    cdef object function
    cdef readonly list results
    cdef readonly object error

    def __init__(self, function, Py_ssize_t count):
        self.function = function
        self.results = [None] * count

    cdef void piece(self, Py_ssize_t i, Py_ssize_t thread) noexcept nogil:
        with gil:
            try:
                if self.error is None:
                    self.results[i] = self.function(i)
            except BaseException as error:
                self.error = self.error or error


cdef class TaskQueue:
    """Thread 0 calls `run` and `dismiss`; threads 1 .. size - 1, any that are started, call `serve`."""

    # Lock 0 guards `taken`. Releasing lock 2t calls thread t to work, and it releases lock 2t + 1 when it is done.
    cdef PyThread_type_lock* locks
    cdef PyObject* task
    cdef Py_ssize_t taken, count
    cdef readonly Py_ssize_t size

    def __cinit__(self, Py_ssize_t size):
        self.locks = <PyThread_type_lock*>calloc(2 * size, sizeof(PyThread_type_lock))
        if self.locks == NULL:
            raise MemoryError
        self.size = size
        for i in range(2 * size):
            self.locks[i] = PyThread_allocate_lock()
            if self.locks[i] == NULL:
                raise MemoryError
            if i:
                PyThread_acquire_lock(self.locks[i], WAIT_LOCK)

    def __dealloc__(self):
        for i in range(2 * self.size):
            if self.locks[i] != NULL:
                PyThread_acquire_lock(self.locks[i], NOWAIT_LOCK)  # only a lock that is not held may be freed
                PyThread_release_lock(self.locks[i])
                PyThread_free_lock(self.locks[i])
        free(self.locks)

    cdef void work(self, Py_ssize_t thread) noexcept nogil:
        cdef Py_ssize_t i
        while True:
            wait_for(self.locks[0])
            i = self.taken
            self.taken += 1
            PyThread_release_lock(self.locks[0])
            if i >= self.count:
                return
            (<Task>self.task).piece(i, thread)

    def serve(self, Py_ssize_t thread):
        if not 0 < thread < self.size:
            raise ValueError("no such thread")
        with nogil:
            wait_for(self.locks[2 * thread])
            while self.task != NULL:
                self.work(thread)
                PyThread_release_lock(self.locks[2 * thread + 1])
                wait_for(self.locks[2 * thread])

    def run(self, Task task not None, Py_ssize_t count):
        """Do pieces 0 .. count - 1 of `task`, in no fixed order."""
        cdef Py_ssize_t thread
        cdef Py_ssize_t called = min(self.size, count)
        self.task = <PyObject*>task
        self.taken = 0
        self.count = count
        with nogil:
            for thread in range(1, called):
                PyThread_release_lock(self.locks[2 * thread])
            self.work(0)
            for thread in range(1, called):
                # A thread that has not yet answered its call is not waited for.
                if not PyThread_acquire_lock(self.locks[2 * thread], NOWAIT_LOCK):
                    wait_for(self.locks[2 * thread + 1])
        self.task = NULL

    def dismiss(self):
        """Make every `serve` return. The queue cannot be used again."""
        for thread in range(1, self.size):
            PyThread_release_lock(self.locks[2 * thread])
