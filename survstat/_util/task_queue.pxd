cdef class Task:
    cdef void piece(self, Py_ssize_t i, Py_ssize_t thread) noexcept nogil
