/* The timed loops of the script beside this file, on the tests' harness. Times are in nanoseconds. */
#include "../../tests/mpi/scenarios/harness.h"

enum { ROUNDS = 10000 };

static double start(void) {
    MPI_Barrier(WORLD);
    return MPI_Wtime();
}

static void finish(const char *name, double started) { measured(name, 1e9 * (start() - started) / ROUNDS); }

SCENARIO(sums) {
    double started = start();
    for (int round = 0; round < ROUNDS; round++) expect_sum_of_ranks(WORLD);
    finish("sums", started);
}

SCENARIO(communicators) {
    const char *names[] = {"dup_free", "dup_barrier_free", "split_free", "split_barrier_free"};
    for (int kind = 0; kind < LENGTH(names); kind++) {
        double started = start();
        for (int round = 0; round < ROUNDS; round++) {
            MPI_Comm comm;
            if (kind < 2) MPI_Comm_dup(WORLD, &comm);
            else MPI_Comm_split(WORLD, rank % 2, rank, &comm);
            if (kind % 2) MPI_Barrier(comm);
            MPI_Comm_free(&comm);
        }
        finish(names[kind], started);
    }
}
