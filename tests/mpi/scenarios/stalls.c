/* Calls that wait for seconds, after which ranks on different nodes compare them. */
#include "harness.h"
#include <unistd.h>

/* Ranks 0 and 1 each take the other for the root, and the rest side with one of them. Nobody sends anything. */
SCENARIO(two_roots) {
    MPI_Barrier(WORLD);
    for (int blocking = 0; blocking < 2; blocking++) {
        MPI_Comm comm;
        MPI_Request request;
        MPI_Comm_split(WORLD, 0, blocking ? rank : -rank, &comm);
        MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
        MPI_Barrier(comm);
        int value = 0, own = rank_in(comm), root = own == 0 || own == 3;
        int code = blocking ? MPI_Bcast(&value, 1, MPI_INT, root, comm)
                            : MPI_Ibcast(&value, 1, MPI_INT, root, comm, &request);
        if (!blocking) code = MPI_Wait(&request, MPI_STATUS_IGNORE);
        EXPECT(code != MPI_SUCCESS, "the mismatch went unnoticed");
        MPI_Comm_free(&comm);
        MPI_Barrier(WORLD);
    }
}

/* Each root comes late, and so is told of a stall. It hears that in its next call, which differs and stalls too,
 * or else never. */
SCENARIO(late_ranks) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Barrier(comm);
    for (int root = 0; root < 2; root++) {
        int value = rank;
        if (rank == root) usleep(1500000);
        MPI_Bcast(&value, 1, MPI_INT, root, comm);
        EXPECT_EQUAL(value, root);
    }
    MPI_Comm_free(&comm);
    MPI_Comm_dup(WORLD, &comm);
    expect_sum_of_ranks(comm);
    MPI_Comm_free(&comm);
}
