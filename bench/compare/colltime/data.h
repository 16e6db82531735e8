/* A cell's buffers: what is written to them before each call, and what must be in them after it. */
#include <stdint.h>

typedef double __attribute__((aligned(1))) Loose;
typedef struct {
    double value;
    int rank;
} Pair;

/* Elements other than doubles repeat so soon that their sums are exact, and are copied from a pattern. */
enum { PERIOD = 8, PATTERN = 1024, RANK_LIMIT = 1 << 16 };
static char pattern[(PATTERN + PERIOD) * sizeof(Pair)], *allocations[2];

/* Element `i` of a rank's input. A pair's number grows with its value, and falls with its rank. */
static double number(Element element, size_t i, int rank, int step) {
    if (element == F64) return (int)(i & 1023) + 3 * rank + step;
    int value = 1 + (i + 3 * rank + step) % PERIOD;
    return element == PAIRS ? value * RANK_LIMIT + RANK_LIMIT - 1 - rank : value;
}

/* The 16 bits of a small positive whole number: a float's, with the exponent narrowed for f16. */
static uint16_t narrow(Element element, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return element == BF16 ? bits >> 16 : (bits - ((127u - 15) << 23)) >> 13;
}

/* Writes an element, and returns how many of its bytes have a meaning. */
static size_t store(Element element, char *to, double value) {
    if (element == F16 || element == BF16) return memcpy(to, &(uint16_t){narrow(element, value)}, 2), 2;
    if (element != PAIRS) return memcpy(to, &value, 8), 8;
    Pair pair = {(int)value / RANK_LIMIT, RANK_LIMIT - 1 - (int)value % RANK_LIMIT};
    return memcpy(to, &pair, 12), 12;
}

static char *at(const Cell *cell, char *buffer, size_t i) {
    return buffer + i * element_extents[cell->element];
}

static void allocate(Cell *cell) {
    int *tables = calloc(4 * ranks, sizeof(int));
    cell->out = (Blocks){tables, tables + ranks};
    cell->in = (Blocks){tables + 2 * ranks, tables + 3 * ranks};
    for (int rank = 0; rank < ranks; rank++) {
        cell->out.counts[rank] = block(cell, me, rank);
        cell->in.counts[rank] = block(cell, rank, me);
        if (rank) cell->out.starts[rank] = cell->out.starts[rank - 1] + cell->out.counts[rank - 1];
        if (rank) cell->in.starts[rank] = cell->in.starts[rank - 1] + cell->in.counts[rank - 1];
    }
    /* MPI may compute on a reduction's elements where they lie, so those keep their own alignment. */
    int shift = !cell->has[UNALIGNED] ? 0 : is_reduction(cell->kind) ? 8 : 1;
    for (int i = 0; i < 2; i++) {
        allocations[i] = calloc((size_t)cell->count * ranks + 16, element_extents[cell->element]);
        if (!allocations[i]) fail("no memory for", kind_names[cell->kind]);
    }
    cell->send = allocations[0] + shift;
    cell->receive = allocations[1] + 3 * shift;
    for (int i = 0; i < PATTERN + PERIOD; i++)
        store(cell->element, at(cell, pattern, i), number(cell->element, i, me, 0));
}

static void release(Cell *cell) {
    free(allocations[0]);
    free(allocations[1]);
    free(cell->out.counts);
}

static inline void fill(const Cell *cell, int step) {
    Kind kind = cell->kind;
    int root = step % ranks, rank = me;
    char *to = in_place(cell, root) && !is_scatter(kind) ? cell->receive : cell->send;
    size_t count = cell->out.counts[0];
    if (is_alltoall(kind) || is_scatter(kind) || is_reduce_scatter(kind))
        count = cell->out.starts[ranks - 1] + cell->out.counts[ranks - 1];
    if (kind == BCAST && me != root) return;
    if (to == cell->receive && (is_gather(kind) || is_allgather(kind)))
        to = at(cell, to, cell->in.starts[me]);
    if (cell->element == F64) {
        for (size_t i = 0; i < count; i++) ((Loose *)to)[i] = (int)(i & 1023) + 3 * rank + step;
        return;
    }
    for (size_t i = 0; i < count; i += PATTERN)
        memcpy(at(cell, to, i), at(cell, pattern, step % PERIOD),
               (count - i < PATTERN ? count - i : PATTERN) * element_extents[cell->element]);
}

/* Whether `buffer` holds `count` elements from `start` on, reduced over the ranks `first` to `last`. */
static int holds(const Cell *cell, char *buffer, size_t count, size_t start, int first, int last, int step) {
    char expected[PATTERN * sizeof(Pair)];
    size_t meant = 0, extent = element_extents[cell->element];
    for (size_t i = 0; i < PATTERN; i++) {
        double result = 0;
        for (int rank = first; rank <= last; rank++) {
            double value = number(cell->element, start + i, rank, step);
            result = cell->element != PAIRS ? result + value : value > result ? value : result;
        }
        meant = store(cell->element, at(cell, expected, i), result);
    }
    for (size_t i = 0, run = meant == extent ? PATTERN : 1; i < count; i += run) {
        size_t bytes = (count - i < run ? count - i : run) * meant;
        if (memcmp(at(cell, buffer, i), at(cell, expected, i % PATTERN), bytes)) return 0;
    }
    return 1;
}

/* Where this rank's block begins in the input of `rank`. */
static size_t my_start(const Cell *cell, int rank) {
    size_t start = 0;
    for (int to = 0; to < me; to++) start += block(cell, rank, to);
    return start;
}

static int right(const Cell *cell, int step) {
    Kind kind = cell->kind;
    int root = step % ranks, ok = 1;
    char *result = cell->receive;
    if (kind == BARRIER || (me != root && (is_gather(kind) || kind == REDUCE))) return 1;
    if (kind == BCAST) return holds(cell, cell->send, cell->count, 0, root, root, step);
    if (is_scatter(kind))
        return in_place(cell, root) ||
               holds(cell, result, cell->in.counts[root], my_start(cell, root), root, root, step);
    if (is_reduce_scatter(kind))
        return holds(cell, result, cell->out.counts[me], my_start(cell, me), 0, ranks - 1, step);
    if (is_reduction(kind)) {
        int last = kind == SCAN ? me : kind == EXSCAN ? me - 1 : ranks - 1;
        return last < 0 || holds(cell, result, cell->count, 0, 0, last, step);
    }
    for (int rank = 0; rank < ranks; rank++)
        ok &= holds(cell, at(cell, result, cell->in.starts[rank]), cell->in.counts[rank],
                    is_alltoall(kind) ? my_start(cell, rank) : 0, rank, rank, step);
    return ok;
}
