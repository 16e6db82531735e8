/* Every collective in every mode, in place and not, with seeded counts, roots and operations, against a plain
 * reference. Gaps are compared too. */
#include "job.h"

enum { BARRIER, BROADCAST, REDUCE, ALLREDUCE, SCAN, EXSCAN, REDUCE_SCATTER_BLOCK, REDUCE_SCATTER, GATHER };
enum { GATHERV = GATHER + 1, SCATTER, SCATTERV, ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV, ALLTOALLW, KINDS };
enum { BLOCKING, NON_BLOCKING, PERSISTENT, MODES };
enum { LONGEST = 3000, ROOM = MOST_RANKS * (LONGEST + 1) };

static int kind, mode, in_place, ordered, root;
static size_t longest;
static uint64_t seed, send[ROOM], receive[ROOM], expected[ROOM];

static uint64_t mix(uint64_t word) {
    word = (word ^ word >> 31) * 0x9e3779b97f4a7c15 + 1;
    return (word ^ word >> 29) * 0xbf58476d1ce4e5b9;
}

/* Composes maps x -> a x + b, each the two halves of a word. It does not commute. */
static uint64_t compose(uint64_t left, uint64_t right) {
    uint32_t a = left >> 32, b = left, c = right >> 32, d = right;
    return (uint64_t)(a * c) << 32 | (b * c + d);
}

static void compose_all(const void *left, void *right, size_t count, void *context) {
    EXPECT(context == &seed && (uintptr_t)left % 64 == 0 && (uintptr_t)right % 64 == 0);
    for (size_t i = 0; i < count; i++) ((uint64_t *)right)[i] = compose(((uint64_t *)left)[i], ((uint64_t *)right)[i]);
}

/* How many words `from` gives towards `to`. A pair's two blocks differ unless the call is in place. */
static size_t count_of(int from, int to) {
    int which = kind == GATHERV || kind == ALLGATHERV        ? from
                : kind == SCATTERV || kind == REDUCE_SCATTER ? to
                : kind >= ALLTOALLV                          ? (in_place ? from + to : from * ranks + to)
                                                             : -1;
    return which < 0 ? longest : (mix(seed + which) >> 8) % (longest + 1);
}

static uint64_t word(int from, int to, size_t index) {
    int is_personal = kind == SCATTER || kind == SCATTERV || kind == REDUCE_SCATTER ||
                      kind == REDUCE_SCATTER_BLOCK || kind >= ALLTOALL;
    return mix(seed + (from * ranks + is_personal * to) * ROOM + index) | 1ull << 32;
}

static void put(uint64_t *at, int from, int to) {
    for (size_t i = 0; i < count_of(from, to); i++) at[i] = word(from, to, i);
}

static void fold(int upto) {
    for (size_t i = 0; upto && i < count_of(0, rank); i++) {
        expected[i] = word(0, rank, i);
        for (int from = 1; from < upto; from++)
            expected[i] = ordered ? compose(expected[i], word(from, rank, i)) : expected[i] + word(from, rank, i);
    }
}

typedef struct {
    size_t counts[MOST_RANKS], offsets[MOST_RANKS], bytes[MOST_RANKS], halves[MOST_RANKS];
} Table;

/* The blocks that this rank sends, or those that it receives: backwards and with gaps, where they may be. */
static Table lay(int sent) {
    int is_free = kind == GATHERV || kind == SCATTERV || kind == ALLGATHERV || kind >= ALLTOALLV;
    Table table;
    for (size_t turn = 0, end = 0; turn < (size_t)ranks; turn++) {
        int other = is_free ? ranks - 1 - turn : turn;
        table.counts[other] = sent ? count_of(rank, other) : count_of(other, rank);
        table.offsets[other] = end, table.bytes[other] = 8 * end, table.halves[other] = 2 * table.counts[other];
        end += table.counts[other] + is_free;
    }
    return table;
}

#define CALL(name, ...)                                                                                      \
    OK(mode == BLOCKING       ? tiercoll_##name(__VA_ARGS__)                                                 \
       : mode == NON_BLOCKING ? tiercoll_i##name(__VA_ARGS__, &request)                                      \
                              : tiercoll_##name##_init(__VA_ARGS__, &request));                              \
    break

static tiercoll_request *issue(const Table *out, const Table *in, tiercoll_op op) {
    const tiercoll_type U = TIERCOLL_UINT64;
    tiercoll_type words[MOST_RANKS], halves[MOST_RANKS];
    for (int i = 0; i < ranks; i++) words[i] = U, halves[i] = TIERCOLL_UINT32;
    int is_scatter = kind == SCATTER || kind == SCATTERV, is_root = rank == root;
    const void *from = !in_place ? send : is_scatter ? receive : TIERCOLL_IN_PLACE;
    void *to = in_place && is_scatter ? TIERCOLL_IN_PLACE : receive;
    size_t count = count_of(rank, rank);
    /* What a rank does not use is null. */
    const size_t *counts = is_scatter ? out->counts : in->counts, *offsets = is_scatter ? out->offsets : in->offsets;
    if (!is_root && (is_scatter || kind == REDUCE || kind == GATHER || kind == GATHERV)) {
        counts = offsets = NULL;
        if (!in_place && is_scatter) from = NULL;
        if (!in_place && !is_scatter) to = NULL;
    }
    tiercoll_request *request = NULL;
    switch (kind) {
    case BARRIER: CALL(barrier, world);
    case BROADCAST: CALL(broadcast, world, receive, count, U, root);
    case REDUCE: CALL(reduce, world, from, to, count, U, op, root);
    case ALLREDUCE: CALL(allreduce, world, from, to, count, U, op);
    case SCAN: CALL(scan, world, from, to, count, U, op);
    case EXSCAN: CALL(exscan, world, from, to, count, U, op);
    case REDUCE_SCATTER_BLOCK: CALL(reduce_scatter_block, world, from, to, count, U, op);
    case REDUCE_SCATTER: CALL(reduce_scatter, world, from, to, out->counts, U, op);
    case GATHER: CALL(gather, world, from, to, count, U, root);
    case GATHERV: CALL(gatherv, world, from, count, to, counts, offsets, U, root);
    case SCATTER: CALL(scatter, world, from, to, count, U, root);
    case SCATTERV: CALL(scatterv, world, from, counts, offsets, to, count, U, root);
    case ALLGATHER: CALL(allgather, world, from, to, count, U);
    case ALLGATHERV: CALL(allgatherv, world, from, count, to, counts, offsets, U);
    case ALLTOALL: CALL(alltoall, world, from, to, count, U);
    case ALLTOALLV: CALL(alltoallv, world, from, out->counts, out->offsets, to, counts, offsets, U);
    case ALLTOALLW: CALL(alltoallw, world, from, out->halves, out->bytes, halves, to, counts, in->bytes, words);
    }
    return request;
}

/* Fills the buffers, and gives how many words of the result count. */
static size_t prepare(const Table *out, const Table *in) {
    int is_root = rank == root, is_scatter = kind == SCATTER || kind == SCATTERV;
    int splits = kind == REDUCE_SCATTER || kind == REDUCE_SCATTER_BLOCK;
    int gathers = kind >= ALLGATHER || ((kind == GATHER || kind == GATHERV) && is_root);
    uint64_t *input = in_place || kind == BROADCAST ? receive : send;
    memset(receive, 0x5a, sizeof receive);
    if (splits || kind >= ALLTOALL || (is_scatter && is_root))
        for (int to = 0; to < ranks; to++) put(input + out->offsets[to], rank, to);
    else if (!is_scatter)
        put(input + (in_place && gathers ? in->offsets[rank] : 0), rank, rank);

    memcpy(expected, receive, sizeof receive);
    for (int from = 0; gathers && from < ranks; from++) put(expected + in->offsets[from], from, rank);
    if (kind == BROADCAST || (is_scatter && !(in_place && is_root))) put(expected, root, rank);
    if (kind == ALLREDUCE || splits || (kind == REDUCE && is_root)) fold(ranks);
    if (kind == SCAN || kind == EXSCAN) fold(rank + (kind == SCAN));
    return splits && in_place ? count_of(0, rank) : ROOM;
}

void differential(void) {
    static const size_t lengths[] = {0, 1, 1, 5, 200, LONGEST};
    seed = getenv("SEED") ? atoi(getenv("SEED")) : 1;
    for (int round = 0; round < 2 * MODES * KINDS; round++) {
        kind = round % KINDS, mode = round / KINDS % MODES, in_place = round / KINDS / MODES;
        seed = mix(seed), root = (seed >> 8) % ranks, ordered = seed >> 20 & 1, longest = lengths[(seed >> 24) % 6];
        tiercoll_op op = TIERCOLL_SUM;
        if (ordered) OK(tiercoll_op_create(compose_all, &seed, TIERCOLL_UINT64, 0, &op));
        Table out = lay(1), in = lay(0);
        size_t counted = prepare(&out, &in);
        tiercoll_request *request = issue(&out, &in, op);
        if (ordered) OK(tiercoll_op_free(&op));
        for (int start = 0; mode == PERSISTENT && start < 2; start++) {
            OK(tiercoll_wait(&request));
            prepare(&out, &in);
            OK(tiercoll_start(request));
        }
        for (int ended = rank % 2; !ended;) OK(tiercoll_test(&request, &ended));
        OK(tiercoll_wait(&request));
        EXPECT(!request == (mode != PERSISTENT));
        OK(tiercoll_request_free(&request));
        if (memcmp(receive, expected, 8 * counted)) {
            fprintf(stderr, "kind %d, mode %d, in place %d: wrong on rank %d\n", kind, mode, in_place, rank);
            exit(1);
        }
    }
}
