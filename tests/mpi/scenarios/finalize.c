/* Calls from within MPI_Finalize, between ranks that have not talked before. */
#include "harness.h"

static int exchange_with_all(MPI_Comm self, int key, void *value, void *state) {
    (void)self, (void)key, (void)value, (void)state;
    int send[ranks], receive[ranks];
    for (int peer = 0; peer < ranks; peer++) send[peer] = 10 * rank + peer;
    MPI_Alltoall(send, 1, MPI_INT, receive, 1, MPI_INT, WORLD);
    for (int peer = 0; peer < ranks; peer++) EXPECT_EQUAL(receive[peer], 10 * peer + rank);
    return MPI_SUCCESS;
}

SCENARIO(first_contact) {
    int key;
    MPI_Comm pair;
    MPI_Comm_split(WORLD, rank / 2, rank, &pair);
    expect_sum_of_ranks(pair);
    MPI_Comm_free(&pair);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, exchange_with_all, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    MPI_Comm_free_keyval(&key);
}
