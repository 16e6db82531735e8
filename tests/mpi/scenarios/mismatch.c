/* Erroneous programs for 2 ranks, each of which must end with an error. */
#include "harness.h"

static int send[64], receive[64];

SCENARIO(sizes) {
    MPI_Barrier(WORLD);
    MPI_Allreduce(send, receive, rank ? 7 : 5, MPI_INT, MPI_SUM, WORLD);
}

/* Each rank takes itself for the root, and waits for the other's operands. */
SCENARIO(roots) {
    MPI_Barrier(WORLD);
    MPI_Reduce(send, receive, 5, MPI_INT, MPI_SUM, rank, WORLD);
}

SCENARIO(operations) {
    MPI_Barrier(WORLD);
    MPI_Allreduce(send, receive, 5, MPI_INT, rank ? MPI_MAX : MPI_SUM, WORLD);
}

SCENARIO(collectives) {
    MPI_Barrier(WORLD);
    if (rank) MPI_Allgather(send, 5, MPI_INT, receive, 5, MPI_INT, WORLD);
    else MPI_Allreduce(send, receive, 5, MPI_INT, MPI_SUM, WORLD);
}

/* Rank 1 sends rank 0 seven elements, where that expects five. */
SCENARIO(counts_of_a_pair) {
    int send_counts[] = {rank ? 7 : 5, 5}, receive_counts[] = {5, 5}, displacements[] = {0, 32};
    MPI_Barrier(WORLD);
    MPI_Alltoallv(send, send_counts, displacements, MPI_INT, receive, receive_counts, displacements, MPI_INT,
                  WORLD);
    MPI_Barrier(WORLD);
}
