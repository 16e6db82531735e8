/* Communicators made and used in unusual ways. */
#include "call.h"

static void run_every_collective(MPI_Comm comm) {
    for (int collective = 0; collective < COLLECTIVES; collective++)
        run_call(collective, comm, collective, 4 * KIB);
}

SCENARIO(one_rank) {
    for (int turn = 0; turn < 10 * COLLECTIVES; turn++)
        run_call(turn % COLLECTIVES, MPI_COMM_SELF, turn, 64 * KIB);
}

SCENARIO(cartesian_and_group_made) {
    MPI_Comm ring, reversed;
    MPI_Group world, group;
    MPI_Cart_create(WORLD, 1, &ranks, (int[]){true}, false, &ring);
    MPI_Comm_group(WORLD, &world);
    MPI_Group_range_incl(world, 1, (int[][3]){{ranks - 1, 0, -1}}, &group);
    MPI_Comm_create_group(WORLD, group, 0, &reversed);
    run_every_collective(ring);
    run_every_collective(reversed);
    int neighbours[2];
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, neighbours, 1, MPI_INT, ring);
    EXPECT_EQUAL(neighbours[0], (rank + ranks - 1) % ranks);
    EXPECT_EQUAL(neighbours[1], (rank + 1) % ranks);
    MPI_Group_free(&group);
    MPI_Group_free(&world);
    MPI_Comm_free(&reversed);
    MPI_Comm_free(&ring);
}

/* One duplication at a time: Open MPI by itself can hang when two of one parent overlap. */
SCENARIO(duplicated_during_other_collectives) {
    for (int round = 0; round < 2 * COLLECTIVES; round++) {
        MPI_Comm parent, copy;
        MPI_Request requests[2];
        MPI_Status statuses[2];
        int sum = -1;
        MPI_Comm_dup(WORLD, &parent);
        if (round % 2) expect_sum_of_ranks(parent);
        MPI_Comm_idup(parent, &copy, &requests[0]);
        /* Ranks drive the duplication to different stages before the next collective. */
        for (int polls = mix(round, rank) % 3 * 20, done; polls--;)
            MPI_Request_get_status(requests[0], &done, MPI_STATUS_IGNORE);
        run_call(round % COLLECTIVES, parent, round, 4 * KIB);
        expect_sum_of_ranks(parent);
        MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, parent, &requests[1]);
        MPI_Waitall(2, requests, statuses);
        EXPECT_EQUAL(sum, sum_below(ranks));
        expect_sum_of_ranks(copy);
        MPI_Comm_free(&copy);
        MPI_Comm_free(&parent);
    }
}

SCENARIO(first_call_crosses_the_duplication_of_another) {
    MPI_Comm fresh, copy;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &fresh);
    if (rank == 0) MPI_Comm_idup(WORLD, &copy, &request);
    expect_sum_of_ranks(fresh);
    if (rank != 0) MPI_Comm_idup(WORLD, &copy, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_sum_of_ranks(copy);
    MPI_Comm_free(&copy);
    MPI_Comm_free(&fresh);
}

static int count_copy(MPI_Comm comm, int key, void *copies, void *value, void *copied, int *keep) {
    (void)comm, (void)key, (void)value, (void)copied;
    ++*(int *)copies;
    *keep = false;
    return MPI_SUCCESS;
}

SCENARIO(attributes_are_not_copied_in_secret) {
    int key, copies = 0;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_keyval(count_copy, MPI_COMM_NULL_DELETE_FN, &key, &copies);
    MPI_Comm_set_attr(comm, key, NULL);
    run_every_collective(comm);
    EXPECT_EQUAL(copies, 0);
    MPI_Comm_free(&comm);
    MPI_Comm_free_keyval(&key);
}
