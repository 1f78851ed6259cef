"""Two ways to guess ahead: over the steps at one lambda, and along the path.

See "Extrapolation" in docs/methods/elastic-net.md.
"""

from libc.string cimport memcpy
from scipy.linalg.cython_lapack cimport dposv

from survstat.optimize.coordinate_columns cimport dot

cdef enum:
    MEMORY = 8  # steps that Anderson's extrapolation draws on
    KNOWN = 4  # solutions that the polynomial goes through


cdef struct Anderson:
    int count  # of the differences so far; -1 starts anew
    double* targets  # each has MEMORY differences, and then the last value
    double* steps


cdef inline bint anderson_mixture(
    Anderson* past, int size, const double* target, const double* step, const double* l1, double* mixed
) noexcept nogil:
    """Mix the last few targets, so that their steps would cancel. False if there is no mixture yet."""
    cdef double ridge = 1e-8  # of the diagonal: near the optimum the steps are all but collinear
    cdef double[MEMORY * MEMORY] cross
    cdef double[MEMORY] shares
    cdef int i, j, failed
    cdef int one = 1
    cdef int m = min(past.count + 1, MEMORY)
    if m:
        i = past.count % MEMORY * size
        for j in range(size):
            past.targets[i + j] = target[j] - past.targets[MEMORY * size + j]
            past.steps[i + j] = step[j] - past.steps[MEMORY * size + j]
    memcpy(past.targets + MEMORY * size, target, size * sizeof(double))
    memcpy(past.steps + MEMORY * size, step, size * sizeof(double))
    past.count += 1
    if not m:
        return False
    for i in range(m):
        for j in range(i + 1):
            cross[i * m + j] = dot(size, past.steps + i * size, past.steps + j * size)
        cross[i * m + i] *= 1 + ridge
        shares[i] = dot(size, past.steps + i * size, step)
    dposv(b"U", &m, &one, cross, &m, shares, &m, &failed)
    if failed:
        return False
    for j in range(size):
        mixed[j] = target[j]
        for i in range(m):
            mixed[j] -= shares[i] * past.targets[i * size + j]
        if mixed[j] * target[j] <= 0 and l1[j] > 0:
            mixed[j] = 0
    return True


cdef struct History:
    int count
    double[KNOWN] log_lambdas  # from the latest back
    (double*)[KNOWN] betas


cdef inline void remember(History* past, Py_ssize_t size, double log_lambda, const double* beta) noexcept nogil:
    cdef double* oldest = past.betas[KNOWN - 1]
    cdef int i
    for i in range(KNOWN - 1, 0, -1):
        past.log_lambdas[i] = past.log_lambdas[i - 1]
        past.betas[i] = past.betas[i - 1]
    memcpy(oldest, beta, size * sizeof(double))
    past.log_lambdas[0] = log_lambda
    past.betas[0] = oldest
    past.count = min(past.count + 1, KNOWN)


cdef inline bint same_signs(Py_ssize_t size, const double* a, const double* b) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(size):
        if (a[j] > 0) != (b[j] > 0) or (a[j] < 0) != (b[j] < 0):
            return False
    return True


cdef inline void extrapolate(const History* past, Py_ssize_t size, double log_lambda, double* beta) noexcept nogil:
    """Move `beta` from the last solution along Lagrange's polynomial: a line, if a column has just come or gone."""
    cdef double farthest = 2  # in lengths of the last stride. Beyond it, the last solution is the safer start
    cdef const double* known = past.log_lambdas
    cdef double[KNOWN] shares
    cdef double guess
    cdef Py_ssize_t i, j
    cdef Py_ssize_t count = past.count
    if count < 2 or known[0] - log_lambda > farthest * (known[1] - known[0]):
        return
    while count > 2 and not same_signs(size, past.betas[count - 1], beta):
        count -= 1
    for i in range(count):
        shares[i] = 1
        for j in range(count):
            if known[j] != known[i]:
                shares[i] *= (log_lambda - known[j]) / (known[i] - known[j])
    for j in range(size):
        if beta[j] != 0:
            guess = 0
            for i in range(count):
                guess += shares[i] * past.betas[i][j]
            beta[j] = guess if guess * beta[j] > 0 else 0
