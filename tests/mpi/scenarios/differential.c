/* Random sequences of collectives on changing communicators, compared with a local reference.
 * SEED and ROUNDS in the environment choose the sequence and its length. */
#include "call.h"
#include "samples.h"

enum { COMMUNICATORS = 4, MOST_OUTSTANDING = 6, MOST_BYTES = 512 * KIB };

static MPI_Comm comms[COMMUNICATORS];
static uint64_t state;
static int calls_planned;

/* All ranks draw the same numbers, in the same order. */
static uint64_t draw(void) { return state = mix(state, 0); }

static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

/* A duplicate of one of the communicators, or a shuffled split of it. */
static MPI_Comm derive(MPI_Comm parent, bool set_up) {
    MPI_Comm comm;
    uint64_t random = draw();
    if (random % 3 == 0) MPI_Comm_dup(parent, &comm);
    else
        MPI_Comm_split(parent, random % 3 == 1 && mix(random, rank) % 3 == 0, mix(rank, random) % 100, &comm);
    if (set_up) expect_sum_of_ranks(comm);
    return comm;
}

/* Collectives take turns, so that a short sequence still has all 17. */
static Call *plan(Mode mode, MPI_Comm comm) {
    int most_bytes = draw() % 4 ? 16 * KIB : MOST_BYTES;
    int collective = calls_planned++ % 2 ? calls_planned / 2 % COLLECTIVES : (int)(draw() % COLLECTIVES);
    Call *call = plan_call(collective, mode, comm, draw(), most_bytes);
    fill_call(call, 0);
    return call;
}

static void run_blocking(void) {
    Call *call = plan(BLOCKING, comms[draw() % COMMUNICATORS]);
    issue_call(call);
    check_call(call);
    free_call(call);
}

/* Each rank completes the requests in its own way. Now and then a blocking call comes first. */
static void complete(Call **calls, int count) {
    MPI_Request requests[MOST_OUTSTANDING];
    MPI_Status statuses[MOST_OUTSTANDING];
    if (draw() % 3 == 0) run_blocking();
    for (int i = 0; i < count; i++) requests[i] = calls[i]->request;
    int way = mix(draw(), rank) % 4;
    if (way == 0) MPI_Waitall(count, requests, statuses);
    for (int done = way != 1; !done;) MPI_Testall(count, requests, &done, statuses);
    for (int left = count; left--;) {
        int index = left;
        if (way == 2) MPI_Wait(&requests[index], MPI_STATUS_IGNORE);
        if (way == 3) MPI_Waitany(count, requests, &index, MPI_STATUS_IGNORE);
        check_call(calls[index]);
    }
}

/* Ranks agree on the order of calls within a communicator, but not between communicators. */
static void run_non_blocking(void) {
    Call *calls[MOST_OUTSTANDING];
    int count = 1 + draw() % MOST_OUTSTANDING;
    for (int i = 0; i < count; i++) calls[i] = plan(NON_BLOCKING, comms[draw() % COMMUNICATORS]);
    for (int turn = 0; turn < COMMUNICATORS; turn++)
        for (int i = 0; i < count; i++)
            if (calls[i]->comm == comms[(turn + rank) % COMMUNICATORS]) issue_call(calls[i]);
    complete(calls, count);
    for (int i = 0; i < count; i++) free_call(calls[i]);
}

/* Persistent calls may start in a different order on each rank, even within a communicator. */
static void run_persistent(void) {
    Call *calls[MOST_OUTSTANDING];
    MPI_Request requests[MOST_OUTSTANDING];
    int count = 1 + draw() % MOST_OUTSTANDING;
    for (int i = 0; i < count; i++) issue_call(calls[i] = plan(PERSISTENT, comms[draw() % COMMUNICATORS]));
    for (int repetition = 1; repetition <= 2; repetition++) {
        uint64_t own = mix(draw(), rank);
        for (int i = 0; i < count; i++) {
            fill_call(calls[i], repetition);
            requests[(i + own / 2) % count] = calls[i]->request;
        }
        if (own % 2) MPI_Startall(count, requests);
        else
            for (int i = count; i--;) MPI_Start(&requests[i]);
        complete(calls, count);
    }
    for (int i = 0; i < count; i++) free_call(calls[i]);
}

static void run_sequence(Mode modes, bool set_up) {
    state = mix(setting("SEED", 1), mix(modes, set_up));
    comms[0] = WORLD;
    if (set_up) expect_sum_of_ranks(WORLD);
    for (int i = 1; i < COMMUNICATORS; i++) comms[i] = derive(WORLD, set_up);
    for (int round = setting("ROUNDS", 150); round--;) {
        if (draw() % 8 == 0) {
            MPI_Comm fresh = derive(draw() % 2 ? WORLD : comms[draw() % COMMUNICATORS], set_up);
            int replaced = 1 + draw() % (COMMUNICATORS - 1);
            MPI_Comm_free(&comms[replaced]);
            comms[replaced] = fresh;
        }
        switch (draw() % modes) {
        case NON_BLOCKING: run_non_blocking(); break;
        case PERSISTENT: run_persistent(); break;
        default: run_blocking(), run_blocking();
        }
    }
    for (int i = 1; i < COMMUNICATORS; i++) MPI_Comm_free(&comms[i]);
}

SCENARIO(blocking) { run_sequence(BLOCKING + 1, false); }

/* Each communicator begins with a blocking call, after which nothing has a reason to go to the host. */
SCENARIO(all_modes) { run_sequence(MODES, true); }

/* A communicator may begin with non-blocking calls, and be set up while the host still has them. */
SCENARIO(cold_communicators) { run_sequence(MODES, false); }

/* Each rank sends a random type of its own, which it frees while the call is under way. */
SCENARIO(random_types) {
    expect_sum_of_ranks(WORLD);
    for (int round = 0; round < 10; round++) {
        Sample samples[ranks], *own = &samples[rank];
        int sizes[ranks], starts[ranks], total = 0;
        for (int peer = 0; peer < ranks; total += sizes[peer++]) {
            samples[peer] = draw_sample(mix(setting("SEED", 1), round * ranks + peer));
            sizes[peer] = samples[peer].size, starts[peer] = total;
        }
        uint8_t *all = allocate(total);
        MPI_Request request;
        MPI_Iallgatherv(own->memory + own->origin, own->count, own->type, all, sizes, starts, MPI_PACKED,
                        WORLD, &request);
        MPI_Type_free(&own->type);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int peer = 0; peer < ranks; peer++) {
            EXPECT(!memcmp(all + starts[peer], samples[peer].packed, sizes[peer]),
                   "in round %d, rank %d packed wrongly", round, peer);
            free_sample(&samples[peer]);
        }
        free(all);
    }
}
