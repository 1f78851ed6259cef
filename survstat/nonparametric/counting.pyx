"""Counts of rows by time: by hashing if there are few times, and else after a sort."""

import numpy as np

from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    SLOTS_PER_VALUE = 4  # a hash table this empty has few collisions
    COLLISIONS_PER_ROW = 4  # past this many, sorting is quicker
    BATCH = 256  # rows whose cells are looked up before any is added to

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15ULL  # 2^64 over the golden ratio, as in Fibonacci hashing


cdef struct Table:
    # A hash table of distinct values. It gives up when it is full, or when collisions would make it slow.
    int32_t* slots
    double* distinct
    int bits
    Py_ssize_t count, most, probes


cdef tuple open_table(Table* table, Py_ssize_t most, Py_ssize_t rows):
    """An empty table. The result owns its memory."""
    table.bits = (SLOTS_PER_VALUE * int(most)).bit_length()
    table.count = 0
    table.most = most
    table.probes = COLLISIONS_PER_ROW * rows
    cdef int32_t[::1] slots = np.zeros(1 << table.bits, dtype=np.int32)
    cdef double[::1] distinct = np.empty(most)
    table.slots = &slots[0]
    table.distinct = &distinct[0]
    return np.asarray(slots), np.asarray(distinct)


cdef inline Py_ssize_t position(Table* table, double value) noexcept nogil:
    """The position of a value among the distinct ones, to which it is added if new; or -1 to give up."""
    cdef uint64_t slot
    cdef int32_t found
    value += 0.0  # -0 becomes 0
    memcpy(&slot, &value, 8)
    slot = ((slot ^ (slot >> 32)) * GOLDEN) >> (64 - table.bits)
    while table.probes:
        found = table.slots[slot]
        if not found:
            if table.count == table.most:
                break
            table.distinct[table.count] = value
            table.count += 1
            table.slots[slot] = table.count
            return table.count - 1
        if table.distinct[found - 1] == value:
            return found - 1
        slot = (slot + 1) & ((1ULL << table.bits) - 1)
        table.probes -= 1
    return -1


def few_values(const double[::1] values, Py_ssize_t most):
    """The distinct values, as they first occur, and each row's position among them; or None past `most` of them."""
    cdef Table table
    memory = open_table(&table, most, values.shape[0])
    cdef Py_ssize_t i, k = 0
    cdef Py_ssize_t[::1] codes = np.empty(values.shape[0], dtype=np.intp)
    with nogil:
        for i in range(values.shape[0]):
            k = position(&table, values[i])
            if k < 0:
                break
            codes[i] = k
    return None if k < 0 else (memory[1][:table.count], np.asarray(codes))


def tally_few(
    const double[::1] times,
    const uint8_t[::1] event,
    const double[::1] weights,
    const Py_ssize_t[::1] group,
    Py_ssize_t n_groups,
    Py_ssize_t most,
):
    """The distinct times as they first occur, and sums by time, group and event; or None past `most` times.

    The sums' last axis has the number of rows and, if there are weights, their weight.
    """
    cdef Table table
    memory = open_table(&table, most, times.shape[0])
    cdef bint weighted = weights is not None, grouped = group is not None
    cdef Py_ssize_t i, k = 0, begin = 0, size, n = times.shape[0]
    cdef double[:, :, :, ::1] sums = np.zeros((most, n_groups, 2, 1 + weighted))
    cdef double* flat = &sums[0, 0, 0, 0]
    cdef Py_ssize_t[BATCH] cells
    with nogil:
        while begin < n:
            # Look-ups overlap each other only if no sum is stored between them.
            size = min(n - begin, BATCH)
            for i in range(size):
                k = position(&table, times[begin + i])
                if k < 0:
                    break
                cells[i] = (2 * (k * n_groups + (group[begin + i] if grouped else 0)) + event[begin + i]) << weighted
            if k < 0:
                break
            for i in range(size):
                flat[cells[i]] += 1
                if weighted:
                    flat[cells[i] + 1] += weights[begin + i]
            begin += size
    return None if k < 0 else (memory[1][:table.count], np.asarray(sums[:table.count]))


def tally(
    const Py_ssize_t[::1] last,
    const Py_ssize_t[::1] first,
    const uint8_t[::1] event,
    const double[::1] weights,
    const Py_ssize_t[::1] starts,
):
    """The weight at risk, censored and with an event at each step, and the number of rows with an event.

    A row is at risk from step `first` (if None, from its group's first) to step `last`.
    """
    cdef Py_ssize_t i, g, k, present, m = starts[starts.shape[0] - 1]
    cdef bint weighted = weights is not None, delayed = first is not None
    result = np.zeros((3 + weighted, m))
    cdef double[:, ::1] out = result, ends = out[1:3]
    cdef double[::1] at_risk = out[0]  # until the second pass, the weight that enters
    cdef double[::1] tied = out[2 + weighted]
    cdef Py_ssize_t[::1] change = np.zeros(m, dtype=np.intp) if delayed else None
    cdef double w, carried, entering
    with nogil:
        for i in range(last.shape[0]):
            w = weights[i] if weighted else 1.0
            ends[event[i], last[i]] += w
            if weighted:
                tied[last[i]] += event[i]
            if delayed:
                at_risk[first[i]] += w
                change[first[i]] -= 1
                change[last[i]] += 1
        for g in range(starts.shape[0] - 1):
            carried = 0
            present = 0
            for k in range(starts[g + 1] - 1, starts[g] - 1, -1):
                carried = carried + ends[0, k] + ends[1, k]
                if delayed:
                    entering = at_risk[k]
                    at_risk[k] = carried
                    present += change[k]
                    # Rows are counted too, so that rounding leaves no weight in an empty risk set.
                    carried = max(carried - entering, 0.0) if present else 0.0
                else:
                    at_risk[k] = carried
    return result[0], result[1], result[2], result[2 + weighted]


def pack(const double[::1] times, const uint8_t[::1] event):
    """Integers that sort as the times do, with the event in the lowest bit; or None if a time is negative."""
    cdef Py_ssize_t i
    cdef uint64_t[::1] keys = np.empty(times.shape[0], dtype=np.uint64)
    cdef uint64_t bits, signs = 0
    cdef double time
    with nogil:
        for i in range(times.shape[0]):
            time = times[i] + 0.0  # -0 becomes 0
            memcpy(&bits, &time, 8)
            signs |= bits
            keys[i] = bits << 1 | event[i]
    return None if signs >> 63 else np.asarray(keys)


def unpack(uint64_t[::1] keys):
    """The times, in the memory of `keys`, and the events."""
    cdef Py_ssize_t i
    cdef uint8_t[::1] event = np.empty(keys.shape[0], dtype=np.uint8)
    with nogil:
        for i in range(keys.shape[0]):
            event[i] = keys[i] & 1
            keys[i] >>= 1
    return np.asarray(keys).view(float), np.asarray(event)


def tally_sorted(double[::1] times, const uint8_t[::1] event, const uint8_t[::1] new):
    """The distinct times, in the memory of `times`, and the rows at risk, censored and with an event at each."""
    cdef Py_ssize_t i, k = -1, begun = 0, events = 0, n = times.shape[0], m = np.count_nonzero(new)
    cdef double[:, ::1] out = np.empty((3, m))
    with nogil:
        for i in range(n):
            if new[i]:
                k = k + 1
                begun = i
                events = 0
                times[k] = times[i]
                out[0, k] = n - i
            events += event[i]
            out[1, k] = i + 1 - begun - events
            out[2, k] = events
    return np.asarray(times[:m]), np.asarray(out)
