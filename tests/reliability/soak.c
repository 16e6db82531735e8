/* A long run of checked calls of every kind, from two threads, on communicators that come and go. For --threads.
 * CALLS in the environment is how many each rank makes. Each rank writes its process id to a file, for whoever
 * is to stop it now and then. */
#include "../mpi/scenarios/call.h"
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { THREADS = 2, COMMUNICATORS = 3, EPOCHS = 10, MOST_OUTSTANDING = 3, RESTARTS = 20 };

typedef struct {
    MPI_Comm parent, comms[COMMUNICATORS];
    uint64_t state;
    long calls, goal, communicators;
} Worker;

/* The same thread of every rank draws the same numbers. */
static uint64_t draw(Worker *worker) { return worker->state = mix(worker->state, 0); }

static void make_communicator(Worker *worker, MPI_Comm *comm) {
    uint64_t random = draw(worker);
    if (random % 2) MPI_Comm_dup(worker->parent, comm);
    else MPI_Comm_split(worker->parent, mix(random, rank) % 8 == 0, mix(rank, random) % 100, comm);
    expect_sum_of_ranks(*comm);
    worker->communicators++;
}

static Call *plan(Worker *worker, Mode mode) {
    uint64_t scale = draw(worker) % 2048;
    int most_bytes = scale == 0 ? 512 * KIB : scale < 32 ? 16 * KIB : 128;
    MPI_Comm comm = worker->comms[draw(worker) % COMMUNICATORS];
    Collective collective = draw(worker) % COLLECTIVES;
    Call *call = plan_call(collective, mode, comm, draw(worker), most_bytes);
    fill_call(call, 0);
    issue_call(call);
    return call;
}

static void finish(Worker *worker, Call *call) {
    /* Open MPI's wait can spin for a whole time slice where threads share a core, so most calls are tested. */
    if (call->mode != BLOCKING && draw(worker) % 256 == 0) MPI_Wait(&call->request, MPI_STATUS_IGNORE);
    for (int done = call->mode == BLOCKING; !done;) MPI_Test(&call->request, &done, MPI_STATUS_IGNORE);
    check_call(call);
    /* An empty call, and some on one rank, never reach tiercoll's count. */
    worker->calls += call->size > 1 && call->length > 0;
}

static void run_several(Worker *worker, Mode mode, int count) {
    Call *calls[MOST_OUTSTANDING];
    for (int i = 0; i < count; i++) calls[i] = plan(worker, mode);
    while (count--) {
        finish(worker, calls[count]);
        free_call(calls[count]);
    }
}

static void run_persistent(Worker *worker) {
    Call *call = plan(worker, PERSISTENT);
    for (int start = 1; start <= RESTARTS; start++) {
        fill_call(call, start);
        MPI_Start(&call->request);
        finish(worker, call);
    }
    free_call(call);
}

static void *work(void *argument) {
    Worker *worker = argument;
    for (int i = 0; i < COMMUNICATORS; i++) make_communicator(worker, &worker->comms[i]);
    for (long least = 0; least < worker->goal;) {
        for (int step = 0; step < 500; step++) {
            uint64_t kind = draw(worker) % 500;
            if (kind == 0) run_persistent(worker);
            else if (kind < 100) run_several(worker, NON_BLOCKING, 1 + kind % MOST_OUTSTANDING);
            else run_several(worker, BLOCKING, 1);
        }
        MPI_Comm *replaced = &worker->comms[draw(worker) % COMMUNICATORS];
        MPI_Comm_free(replaced);
        make_communicator(worker, replaced);
        MPI_Allreduce(&worker->calls, &least, 1, MPI_LONG, MPI_MIN, worker->parent);
    }
    for (int i = 0; i < COMMUNICATORS; i++) MPI_Comm_free(&worker->comms[i]);
    return NULL;
}

static void measure_most(const char *name, int epoch, long long own) {
    char label[64];
    snprintf(label, sizeof label, "%s_%d", name, epoch);
    MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_LONG_LONG, MPI_MAX, WORLD);
    measured(label, own);
}

SCENARIO(mixed_calls) {
    char name[32];
    snprintf(name, sizeof name, "process-%d", getpid());
    fclose(fopen(name, "w"));
    /* Types and operations are made at their first use, which must not be in the threads. */
    handle_of(COMPOSE);
    for (int i = 0; i < ELEMENTS * SHAPES; i++) layout_of(i / SHAPES, i % SHAPES);
    Worker workers[THREADS] = {0};
    for (int thread = 0; thread < THREADS; thread++) {
        workers[thread].state = thread;
        MPI_Comm_dup(WORLD, &workers[thread].parent);
    }
    for (int epoch = 1; epoch <= EPOCHS; epoch++) {
        pthread_t threads[THREADS];
        for (int thread = 0; thread < THREADS; thread++) {
            workers[thread].goal = atol(getenv("CALLS")) / THREADS * epoch / EPOCHS;
            pthread_create(&threads[thread], NULL, work, &workers[thread]);
        }
        for (int thread = 0; thread < THREADS; thread++) pthread_join(threads[thread], NULL);
        struct mallinfo2 heap = mallinfo2();
        measure_most("heap", epoch, heap.uordblks + heap.hblkhd);
        measure_most("segment", epoch, segment_bytes());
        measure_most("descriptors", epoch, open_descriptors());
    }
    measured("communicators", workers[0].communicators + workers[1].communicators);
    for (int thread = 0; thread < THREADS; thread++) MPI_Comm_free(&workers[thread].parent);
}
