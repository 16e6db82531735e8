/* What one cell of a table times: a collective, its options and a size. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (int)(sizeof(array) / sizeof *(array))

/* clang-format off */
typedef enum {
    BARRIER, BCAST, GATHER, GATHERV, SCATTER, SCATTERV, ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV, ALLTOALLW,
    REDUCE, ALLREDUCE, REDUCE_SCATTER, REDUCE_SCATTER_BLOCK, SCAN, EXSCAN, DUP
} Kind;
static const char *kind_names[] = {
    "barrier", "bcast", "gather", "gatherv", "scatter", "scatterv", "allgather", "allgatherv", "alltoall",
    "alltoallv", "alltoallw", "reduce", "allreduce", "reduce_scatter", "reduce_scatter_block", "scan", "exscan",
    "dup"};
/* clang-format on */

typedef enum { BLOCKING, NONBLOCKING, PERSISTENT } Mode;
static const char *mode_names[] = {"blocking", "nonblocking", "persistent"};

/* `strided` is every second double; `pairs` is MPI_DOUBLE_INT under MPI_MAXLOC. The others are summed. */
typedef enum { F64, F16, BF16, PAIRS, STRIDED } Element;
static const char *element_names[] = {"f64", "f16", "bf16", "pairs", "strided"};
/* The bytes that an element counts for in a cell's size, and those from it to the next. */
static const int element_bytes[] = {8, 2, 2, 16, 8}, element_extents[] = {8, 2, 2, 16, 16};

typedef enum { INPLACE, UNALIGNED, SKEWED, USER, LATE, MULTIPLE, FRESH, FLAGS } Flag;
static const char *flag_names[] = {"inplace", "unaligned", "skewed", "user", "late", "multiple", "fresh"};

/* Blocks in one buffer, in elements. */
typedef struct {
    int *counts, *starts;
} Blocks;

typedef struct {
    Kind kind;
    Mode mode;
    Element element;
    int has[FLAGS];
    int count;
    char *send, *receive;
    /* This rank's blocks for each rank and from each rank. */
    Blocks out, in;
} Cell;

static int me, ranks;

_Noreturn static void fail(const char *what, const char *name) {
    fprintf(stderr, "colltime: rank %d: %s %s\n", me, what, name);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static int find(const char *word, const char **names, int count) {
    while (count-- && strcmp(word, names[count])) {
    }
    return count;
}

static int is_gather(Kind kind) { return kind == GATHER || kind == GATHERV; }
static int is_scatter(Kind kind) { return kind == SCATTER || kind == SCATTERV; }
static int is_allgather(Kind kind) { return kind == ALLGATHER || kind == ALLGATHERV; }
static int is_alltoall(Kind kind) { return kind >= ALLTOALL && kind <= ALLTOALLW; }
static int is_reduce_scatter(Kind kind) { return kind == REDUCE_SCATTER || kind == REDUCE_SCATTER_BLOCK; }
static int is_reduction(Kind kind) { return kind >= REDUCE; }

/* `call` is COLLECTIVE[:OPTION...]. */
static Cell parse(const char *call, long bytes) {
    char *copy = strdup(call), *rest = copy, *word = strsep(&rest, ":");
    int found = find(word, kind_names, COUNT_OF(kind_names));
    if (found < 0) fail("no collective is named", word);
    Cell cell = {.kind = found};
    while ((word = strsep(&rest, ":"))) {
        if ((found = find(word, mode_names, COUNT_OF(mode_names))) >= 0) cell.mode = found;
        else if ((found = find(word, element_names, COUNT_OF(element_names))) >= 0) cell.element = found;
        else if ((found = find(word, flag_names, FLAGS)) >= 0) cell.has[found] = 1;
        else fail("no option is named", word);
    }
    free(copy);

    Kind kind = cell.kind;
    int varies = kind == GATHERV || kind == SCATTERV || kind == ALLGATHERV || kind == ALLTOALLV ||
                 kind == ALLTOALLW || kind == REDUCE_SCATTER;
    if ((cell.has[SKEWED] && (!varies || cell.has[INPLACE])) || (cell.has[INPLACE] && kind <= BCAST) ||
        (cell.has[USER] && cell.element != F64 && cell.element != STRIDED) || (kind == DUP && cell.mode) ||
        (cell.has[FRESH] && (cell.element != STRIDED || cell.mode == PERSISTENT || kind == ALLTOALLW)))
        fail("the options do not fit in", call);
    if (bytes < 0 || bytes > (1l << 30) / ranks) fail("sizes range from 0 to 1 GiB over all ranks, in", call);
    cell.count = (bytes + element_bytes[cell.element] - 1) / element_bytes[cell.element];
    return cell;
}

/* The elements that one rank sends another. Skewed, most blocks are a sixteenth of the cell's size. */
static int block(const Cell *cell, int from, int to) {
    int full = is_alltoall(cell->kind) ? from % 2 == 0 && to == (from + 1) % ranks
               : is_scatter(cell->kind) || is_reduce_scatter(cell->kind) ? to == 0
                                                                         : from == 0;
    return full || !cell->has[SKEWED] ? cell->count : cell->count / 16;
}

/* Whether this rank passes MPI_IN_PLACE. */
static int in_place(const Cell *cell, int root) {
    int rooted = is_gather(cell->kind) || is_scatter(cell->kind) || cell->kind == REDUCE;
    return cell->has[INPLACE] && (!rooted || me == root);
}

/* For the interfaces other than MPI: the cells that they are timed in, and how their ranks meet. */
static inline int is_plain(const Cell *cell) {
    int odd = cell->has[INPLACE] || cell->has[UNALIGNED] || cell->has[USER];
    return cell->element == F64 && cell->kind != DUP && !odd;
}

static inline int allgather(const void *mine, void *all, size_t size, void *context) {
    (void)context;
    return MPI_Allgather(mine, size, MPI_BYTE, all, size, MPI_BYTE, MPI_COMM_WORLD);
}
