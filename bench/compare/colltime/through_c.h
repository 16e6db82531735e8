/* Makes a cell's calls through tiercoll's C API. It takes doubles, in separate buffers. */
#include <tiercoll.h>

static tiercoll_team *world;
/* A persistent request for each root. */
static tiercoll_request **requests;
static tiercoll_type *types;
static struct {
    size_t *counts, *starts, *bytes;
} out, in;

static inline void check(tiercoll_status status) {
    if (status) fail("tiercoll:", tiercoll_last_error());
}

static void interface_open(void) {
    check(tiercoll_join_by_allgather(allgather, NULL, me, ranks, &world));
    requests = calloc(ranks, sizeof *requests);
    types = calloc(ranks, sizeof *types);
    size_t *table = calloc(6 * ranks, sizeof *table);
    out = (typeof(out)){table, table + ranks, table + 2 * ranks};
    in = (typeof(in)){table + 3 * ranks, table + 4 * ranks, table + 5 * ranks};
}

static void interface_close(void) {
    check(tiercoll_team_free(&world));
    free(requests);
    free(types);
    free(out.counts);
}

/* Makes a blocking call, starts a non-blocking one, or initialises a persistent one. */
static inline tiercoll_status issue(const Cell *cell, int root, tiercoll_request **request) {
#define ISSUE(name, ...) \
    (cell->mode == BLOCKING      ? tiercoll_##name(world, ##__VA_ARGS__) \
     : cell->mode == NONBLOCKING ? tiercoll_i##name(world, ##__VA_ARGS__, request) \
                                 : tiercoll_##name##_init(world, ##__VA_ARGS__, request))
    void *send = cell->send, *receive = cell->receive;
    size_t count = cell->count;
    tiercoll_type type = TIERCOLL_DOUBLE;
    tiercoll_op op = TIERCOLL_SUM;
    switch (cell->kind) {
    case BARRIER: return ISSUE(barrier);
    case BCAST: return ISSUE(broadcast, send, count, type, root);
    case GATHER: return ISSUE(gather, send, receive, count, type, root);
    case GATHERV: return ISSUE(gatherv, send, out.counts[root], receive, in.counts, in.starts, type, root);
    case SCATTER: return ISSUE(scatter, send, receive, count, type, root);
    case SCATTERV: return ISSUE(scatterv, send, out.counts, out.starts, receive, in.counts[root], type, root);
    case ALLGATHER: return ISSUE(allgather, send, receive, count, type);
    case ALLGATHERV: return ISSUE(allgatherv, send, out.counts[me], receive, in.counts, in.starts, type);
    case ALLTOALL: return ISSUE(alltoall, send, receive, count, type);
    case ALLTOALLV:
        return ISSUE(alltoallv, send, out.counts, out.starts, receive, in.counts, in.starts, type);
    case ALLTOALLW:
        return ISSUE(alltoallw, send, out.counts, out.bytes, types, receive, in.counts, in.bytes, types);
    case REDUCE: return ISSUE(reduce, send, receive, count, type, op, root);
    case ALLREDUCE: return ISSUE(allreduce, send, receive, count, type, op);
    case REDUCE_SCATTER: return ISSUE(reduce_scatter, send, receive, out.counts, type, op);
    case REDUCE_SCATTER_BLOCK: return ISSUE(reduce_scatter_block, send, receive, count, type, op);
    case SCAN: return ISSUE(scan, send, receive, count, type, op);
    case EXSCAN: return ISSUE(exscan, send, receive, count, type, op);
    default: fail("the C API is not timed in", kind_names[cell->kind]);
    }
}

static int interface_prepare(const Cell *cell) {
    if (!is_plain(cell)) return 0;
    for (int rank = 0; rank < ranks; rank++) {
        types[rank] = TIERCOLL_DOUBLE;
        out.counts[rank] = cell->out.counts[rank];
        in.counts[rank] = cell->in.counts[rank];
        out.bytes[rank] = (out.starts[rank] = cell->out.starts[rank]) * sizeof(double);
        in.bytes[rank] = (in.starts[rank] = cell->in.starts[rank]) * sizeof(double);
    }
    for (int root = 0; cell->mode == PERSISTENT && root < ranks; root++)
        check(issue(cell, root, &requests[root]));
    return 1;
}

static inline void interface_call(const Cell *cell, int root) {
    check(cell->mode == PERSISTENT ? tiercoll_start(requests[root]) : issue(cell, root, &requests[root]));
    if (cell->mode != BLOCKING) check(tiercoll_wait(&requests[root]));
}

static inline void interface_barrier(void) { check(tiercoll_barrier(world)); }

static void interface_finish(const Cell *cell) {
    for (int root = 0; cell->mode == PERSISTENT && root < ranks; root++)
        check(tiercoll_request_free(&requests[root]));
}
