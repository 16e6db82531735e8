/* Plans a random call, and computes its result locally from the seed alone. */
#include "call.h"
#include <stdio.h>

enum { GUARD = 64 };
enum {
    DRAW_ROOT,
    DRAW_ELEMENT,
    DRAW_OPERATION,
    DRAW_SCALE,
    DRAW_LENGTH,
    DRAW_GRAIN,
    DRAW_IN_PLACE,
    DRAW_LARGE,
    DRAW_SHARE,
    DRAW_SHAPE,
    DRAW_GAP,
    DRAW_DATA
};

typedef enum { NOBODY, ROOT, EVERYBODY } Who;

static const struct {
    const char *name;
    Who senders, receivers;
    /* Whether that buffer has a block for each rank, and whether blocks differ in length. */
    bool sends_to_each, receives_from_each, uneven;
} traits[] = {
    [BARRIER] = {"barrier", NOBODY, NOBODY, false, false, false},
    [BCAST] = {"bcast", NOBODY, EVERYBODY, false, false, false},
    [GATHER] = {"gather", EVERYBODY, ROOT, false, true, false},
    [GATHERV] = {"gatherv", EVERYBODY, ROOT, false, true, true},
    [SCATTER] = {"scatter", ROOT, EVERYBODY, true, false, false},
    [SCATTERV] = {"scatterv", ROOT, EVERYBODY, true, false, true},
    [ALLGATHER] = {"allgather", EVERYBODY, EVERYBODY, false, true, false},
    [ALLGATHERV] = {"allgatherv", EVERYBODY, EVERYBODY, false, true, true},
    [ALLTOALL] = {"alltoall", EVERYBODY, EVERYBODY, true, true, false},
    [ALLTOALLV] = {"alltoallv", EVERYBODY, EVERYBODY, true, true, true},
    [ALLTOALLW] = {"alltoallw", EVERYBODY, EVERYBODY, true, true, true},
    [REDUCE] = {"reduce", EVERYBODY, ROOT, false, false, false},
    [ALLREDUCE] = {"allreduce", EVERYBODY, EVERYBODY, false, false, false},
    [REDUCE_SCATTER] = {"reduce_scatter", EVERYBODY, EVERYBODY, true, false, true},
    [REDUCE_SCATTER_BLOCK] = {"reduce_scatter_block", EVERYBODY, EVERYBODY, true, false, false},
    [SCAN] = {"scan", EVERYBODY, EVERYBODY, false, false, false},
    [EXSCAN] = {"exscan", EVERYBODY, EVERYBODY, false, false, false},
};

static bool reduces(const Call *call) { return call->collective >= REDUCE; }

static bool is_among(const Call *call, Who who) {
    return who == EVERYBODY || (who == ROOT && call->rank == call->root);
}

static uint64_t draw(const Call *call, int purpose, uint64_t detail) {
    return mix(mix(call->seed, purpose), detail);
}

/* Names the data that one rank gives another: pairs that must carry the same data get the same name. */
static uint64_t share_name(const Call *call, int from, int to) {
    return mix(from, traits[call->collective].sends_to_each ? to : 0);
}

/* How many elements one rank gives another. */
static int share_length(const Call *call, int from, int to) {
    if (!traits[call->collective].uneven) return call->length;
    uint64_t name = share_name(call, reduces(call) ? 0 : from, to);
    if (call->in_place && (call->collective == ALLTOALLV || call->collective == ALLTOALLW))
        name += share_name(call, to, from);
    uint64_t random = draw(call, DRAW_SHARE, name);
    int grains = call->length / call->grain;
    int choices[] = {0, grains > 0, grains, (int)(random / 4 % (grains + 1))};
    return choices[random % 4] * call->grain;
}

/* Ranks describe moved data as they like, but must agree on a reduction's type, which only a user
 * operation lets be a derived one. */
static const Layout *choose_layout(const Call *call, uint64_t detail) {
    if (reduces(call) && call->operation < SUM_PLUS_ONE) return layout_of(call->element, PLAIN);
    for (uint64_t random = draw(call, DRAW_SHAPE, reduces(call) ? 0 : mix(call->rank, detail));;
         random = mix(random, 0)) {
        const Layout *layout = layout_of(call->element, random % 3 ? random / 3 % SHAPES : PLAIN);
        if (call->grain % layout->elements == 0) return layout;
    }
}

/* Lays blocks out one after another; where MPI takes displacements, in a rotated order and with gaps. */
static void lay_out(const Call *call, Buffer *buffer, bool sending, bool block_for_each) {
    bool displaced = block_for_each && traits[call->collective].uneven && !reduces(call);
    buffer->blocks = block_for_each ? call->size : 1;
    for (int turn = 0; turn < buffer->blocks; turn++) {
        int block = displaced ? (turn + call->rank + 1) % buffer->blocks : turn;
        int peer = block_for_each ? block : call->root;
        int length = sending ? share_length(call, call->rank, peer) : share_length(call, peer, call->rank);
        const Layout *layout = choose_layout(call, mix(sending, call->collective == ALLTOALLW ? block : 0));
        size_t extent = (size_t)layout->extent * layout->element_size;
        if (displaced) buffer->bytes += draw(call, DRAW_GAP, mix(call->rank, block)) % 3 * extent;
        buffer->layouts[block] = layout;
        buffer->types[block] = layout->type;
        buffer->starts[block] = buffer->bytes;
        buffer->large_counts[block] = buffer->counts[block] = length / layout->elements;
        buffer->large_displacements[block] = buffer->displacements[block] =
            buffer->bytes / (call->collective == ALLTOALLW ? 1 : extent);
        buffer->bytes += buffer->counts[block] * extent;
        /* A shifted layout ends one slot past its extent, where no other layout's block may begin. */
        if (call->collective == ALLTOALLW) buffer->bytes += layout->element_size;
    }
}

static void allocate_buffer(Buffer *buffer) {
    buffer->memory = (char *)allocate(buffer->bytes + 2 * GUARD) + GUARD;
    buffer->expected = (char *)allocate(buffer->bytes + 2 * GUARD) + GUARD;
}

static void choose_arguments(Call *call, int most_bytes) {
    call->root = draw(call, DRAW_ROOT, 0) % call->size;
    call->element = draw(call, DRAW_ELEMENT, 0) % ELEMENTS;
    call->operation = BXOR;
    if (reduces(call) && draw(call, DRAW_OPERATION, 0) % 3 == 0) {
        call->element = UINT64;
        call->operation = draw(call, DRAW_OPERATION, 1) % 3 ? COMPOSE : SUM_PLUS_ONE;
    } else if (reduces(call)) {
        call->operation = draw(call, DRAW_OPERATION, 1) % (call->element >= FLOAT32 ? LAND : SUM_PLUS_ONE);
    }
    /* Every power of two is as likely a scale as any other, and a length is often just beside it. */
    int most = most_bytes / layout_of(call->element, PLAIN)->element_size;
    int scale = 1 << draw(call, DRAW_SCALE, 0) % (32 - __builtin_clz(most));
    uint64_t random = draw(call, DRAW_LENGTH, 0);
    int length = random % 2 ? scale - (int)(random / 2 % 3) + 1 : scale - (int)(random / 2 % (scale / 2 + 1));
    call->grain = 1 << draw(call, DRAW_GRAIN, 0) % 3;
    call->length = length / call->grain * call->grain;
    call->in_place = call->collective > BCAST && draw(call, DRAW_IN_PLACE, 0) % 3 == 0 &&
                     is_among(call, traits[call->collective].senders) &&
                     is_among(call, traits[call->collective].receivers);
    call->large_counts = draw(call, DRAW_LARGE, call->rank) % 2;
}

Call *plan_call(Collective collective, Mode mode, MPI_Comm comm, uint64_t seed, int most_bytes) {
    Call *call = calloc(1, sizeof *call);
    *call = (Call){.collective = collective,
                   .mode = mode,
                   .seed = seed,
                   .comm = comm,
                   .rank = rank_in(comm),
                   .size = size_of(comm)};
    EXPECT(call->size <= MOST_RANKS, "random calls take at most %d ranks", MOST_RANKS);
    choose_arguments(call, most_bytes);
    /* A rank that MPI tells to ignore a buffer passes nothing usable for it. */
    call->send.types[0] = call->receive.types[0] = MPI_DATATYPE_NULL;
    if (is_among(call, traits[collective].senders))
        lay_out(call, &call->send, true, traits[collective].sends_to_each);
    if (is_among(call, traits[collective].receivers))
        lay_out(call, &call->receive, false, traits[collective].receives_from_each);
    if (call->in_place && reduces(call)) call->receive.bytes = call->send.bytes;
    if (call->send.blocks) allocate_buffer(&call->send);
    if (call->receive.blocks) allocate_buffer(&call->receive);
    return call;
}

/* Writes one block: what the ranks first..last give to the rank `to`, combined in rank order. */
static void write_block(const Call *call, int repetition, const Buffer *buffer, char *memory, int block,
                        int first, int last, int to) {
    const Layout *layout = buffer->layouts[block];
    for (int from = first; from <= last; from++) {
        uint64_t stream = draw(call, DRAW_DATA, mix(repetition, share_name(call, from, to)));
        for (int i = 0; i < buffer->counts[block] * layout->elements; i++) {
            char *target = memory + buffer->starts[block] + offset_of(layout, i), operand[8];
            store_random(call->element, call->operation, mix(stream, i), from == first ? target : operand);
            if (from != first) combine(call->element, call->operation, target, operand);
        }
    }
}

static void write_inputs(Call *call, int repetition) {
    Buffer *send = &call->send, *receive = &call->receive;
    int own = call->rank;
    for (int block = 0; block < send->blocks; block++)
        write_block(call, repetition, send, send->memory, block, own, own, block);
    if (call->in_place && reduces(call)) {
        memcpy(receive->memory, send->memory, send->bytes + GUARD);
    } else if (call->in_place || (call->collective == BCAST && own == call->root)) {
        bool exchanges =
            traits[call->collective].sends_to_each && traits[call->collective].receives_from_each;
        for (int block = 0; block < receive->blocks; block++)
            if (exchanges || receive->blocks == 1 || block == own)
                write_block(call, repetition, receive, receive->memory, block, own, own,
                            exchanges ? block : own);
    }
}

static void write_results(Call *call, int repetition) {
    Buffer *receive = &call->receive;
    for (int block = 0; block < receive->blocks; block++) {
        int first = traits[call->collective].receives_from_each ? block : call->root, last = first;
        if (reduces(call)) {
            first = 0;
            last = call->collective == SCAN     ? call->rank
                   : call->collective == EXSCAN ? call->rank - 1
                                                : call->size - 1;
        }
        write_block(call, repetition, receive, receive->expected, block, first, last, call->rank);
    }
}

void fill_call(Call *call, int repetition) {
    Buffer *send = &call->send, *receive = &call->receive;
    if (receive->blocks) memset(receive->memory, CANARY, receive->bytes + GUARD);
    write_inputs(call, repetition);
    if (send->blocks) memcpy(send->expected, send->memory, send->bytes + GUARD);
    if (receive->blocks) memcpy(receive->expected, receive->memory, receive->bytes + GUARD);
    write_results(call, repetition);
}

static void check_bytes(const Call *call, const char *name, const Buffer *buffer, long from, long to) {
    static const char *modes[] = {"blocking", "non-blocking", "persistent"};
    if (!buffer->blocks || !memcmp(buffer->memory + from, buffer->expected + from, to - from)) return;
    while (buffer->memory[from] == buffer->expected[from]) from++;
    fail(__FILE_NAME__, __LINE__,
         "%s %s%s, seed %llu, rank %d of %d, root %d, element %d, shape %d, operation %d, length %d: "
         "byte %ld of %zu in the %s buffer is %#x, not %#x",
         modes[call->mode], traits[call->collective].name, call->in_place ? " in place" : "",
         (unsigned long long)call->seed, call->rank, call->size, call->root, call->element,
         (int)(buffer->layouts[0] - layout_of(call->element, PLAIN)), call->operation, call->length, from,
         buffer->bytes, name, (uint8_t)buffer->memory[from], (uint8_t)buffer->expected[from]);
}

void check_call(const Call *call) {
    const Buffer *receive = &call->receive;
    check_bytes(call, "send", &call->send, -GUARD, call->send.bytes + GUARD);
    /* MPI leaves undefined rank 0's exscan, and what follows the result of a reduce-scatter in place. */
    long defined = receive->bytes, slack = sizeof(uint64_t);
    if (call->collective == EXSCAN && call->rank == 0) defined = 0;
    else if (call->in_place && reduces(call))
        defined = (long)receive->counts[0] * receive->layouts[0]->extent * receive->layouts[0]->element_size;
    check_bytes(call, "receive", receive, -GUARD, defined);
    check_bytes(call, "receive", receive, receive->bytes + (defined < (long)receive->bytes ? slack : 0),
                receive->bytes + GUARD);
}

static void free_buffer(Buffer *buffer) {
    if (!buffer->blocks) return;
    free(buffer->memory - GUARD);
    free(buffer->expected - GUARD);
}

void free_call(Call *call) {
    if (call->mode == PERSISTENT) MPI_Request_free(&call->request);
    free_buffer(&call->send);
    free_buffer(&call->receive);
    free(call);
}

void run_call(Collective collective, MPI_Comm comm, uint64_t seed, int most_bytes) {
    Call *call = plan_call(collective, BLOCKING, comm, seed, most_bytes);
    fill_call(call, 0);
    issue_call(call);
    check_call(call);
    free_call(call);
}
