/* Scenarios for --threads. */
#include "call.h"
#include <pthread.h>
#include <unistd.h>

enum { THREADS = 4 };
static MPI_Comm comms[THREADS];

/* Gives each thread a communicator that nothing has used, and starts them in an order of this rank's own. */
static void run_threads(void *(*body)(void *)) {
    pthread_t threads[THREADS];
    for (int thread = 0; thread < THREADS; thread++) MPI_Comm_dup(WORLD, &comms[thread]);
    for (int turn = 0; turn < THREADS; turn++) {
        pthread_create(&threads[turn], NULL, body, &comms[(turn + rank) % THREADS]);
        usleep(2000);
    }
    for (int turn = 0; turn < THREADS; turn++) pthread_join(threads[turn], NULL);
    for (int thread = 0; thread < THREADS; thread++) MPI_Comm_free(&comms[thread]);
}

static void *sum_repeatedly(void *argument) {
    MPI_Comm *comm = argument;
    int thread = comm - comms, own = rank + thread;
    for (int round = 0; round < 10000; round++) {
        int sum = -1;
        MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, *comm);
        EXPECT_EQUAL(sum, sum_below(ranks) + ranks * thread);
    }
    return NULL;
}

SCENARIO(allreduce_in_each_thread) { run_threads(sum_repeatedly); }

static void *call_at_random(void *argument) {
    MPI_Comm *parent = argument, comm;
    for (int generation = 0; generation < 5; generation++) {
        MPI_Comm_dup(*parent, &comm);
        expect_sum_of_ranks(comm);
        for (int turn = 0; turn < 2 * COLLECTIVES; turn++) {
            Call *call = plan_call(turn % COLLECTIVES, turn % 2, comm,
                                   mix(mix(parent - comms, generation), turn), 128 * KIB);
            fill_call(call, 0);
            issue_call(call);
            if (call->mode == NON_BLOCKING) MPI_Wait(&call->request, MPI_STATUS_IGNORE);
            check_call(call);
            free_call(call);
        }
        MPI_Comm_free(&comm);
    }
    return NULL;
}

SCENARIO(every_collective_in_each_thread) {
    /* Types and operations are made at their first use, which must not be in the threads. */
    handle_of(COMPOSE);
    for (int i = 0; i < ELEMENTS * SHAPES; i++) layout_of(i / SHAPES, i % SHAPES);
    run_threads(call_at_random);
}

/* Needs a progress thread: the others complete a collective while rank 0 stays out of MPI. */
SCENARIO(completion_during_computation) {
    enum { COUNT = 2 * MIB };
    int *buffer = allocate(COUNT * sizeof *buffer);
    for (int i = 0; i < COUNT; i++) buffer[i] = rank + i;
    MPI_Request request;
    MPI_Barrier(WORLD);
    MPI_Iallreduce(MPI_IN_PLACE, buffer, COUNT, MPI_INT, MPI_SUM, WORLD, &request);
    if (rank != 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
    meet_outside_mpi();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT; i++) EXPECT_EQUAL(buffer[i], sum_below(ranks) + ranks * i);
    free(buffer);
}
