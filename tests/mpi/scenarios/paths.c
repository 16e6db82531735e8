/* Legal calls whose arguments differ between ranks, and so tempt ranks to take different paths. */
#include "harness.h"

static MPI_Datatype contiguous(int count, MPI_Datatype element) {
    MPI_Datatype type;
    MPI_Type_contiguous(count, element, &type);
    return committed(type);
}

SCENARIO(bcast_described_three_ways) {
    enum { COUNT = 10000000 };
    MPI_Comm comm = first_ranks(4);
    if (comm == MPI_COMM_NULL) return;
    int *buffer = allocate(COUNT * sizeof *buffer), each = rank == 0 ? COUNT : rank == 1 ? 10 : 1;
    for (int i = 0; rank == 0 && i < COUNT; i++) buffer[i] = i;
    MPI_Datatype type = each == 1 ? MPI_INT : contiguous(each, MPI_INT);
    MPI_Bcast(buffer, COUNT / each, type, 0, comm);
    for (int i = 0; i < COUNT; i++) EXPECT_EQUAL(buffer[i], i);
    if (each != 1) MPI_Type_free(&type);
    MPI_Comm_free(&comm);
    free(buffer);
}

SCENARIO(scatter_with_ignored_arguments) {
    int root = 2 % ranks, all[2 * ranks], own[2] = {-1, -1};
    for (int i = 0; i < 2 * ranks; i++) all[i] = i;
    if (rank == root) {
        MPI_Scatter(all, 2, MPI_INT, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, root, WORLD);
        for (int i = 0; i < 2 * ranks; i++) EXPECT_EQUAL(all[i], i);
    } else {
        MPI_Scatter(NULL, 0, MPI_DATATYPE_NULL, own, 2, MPI_INT, root, WORLD);
        for (int i = 0; i < 2; i++) EXPECT_EQUAL(own[i], 2 * rank + i);
    }
}

SCENARIO(alltoallv_of_nothing) {
    MPI_Datatype empty = contiguous(0, MPI_INT), type = rank % 2 ? MPI_INT : empty;
    int counts[ranks], displacements[ranks], send[ranks], receive[ranks];
    for (int blocking = 1; blocking >= 0; blocking--) {
        for (int peer = 0; peer < ranks; peer++) {
            counts[peer] = rank % 2 ? 0 : 5;
            displacements[peer] = peer;
            send[peer] = 10 * rank + peer;
        }
        memset(receive, CANARY, sizeof receive);
        MPI_Request request = MPI_REQUEST_NULL;
        if (blocking)
            MPI_Alltoallv(send, counts, displacements, type, receive, counts, displacements, type, WORLD);
        else
            MPI_Ialltoallv(send, counts, displacements, type, receive, counts, displacements, type, WORLD,
                           &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_canaries(receive, sizeof receive);
        MPI_Alltoall(send, 1, MPI_INT, receive, 1, MPI_INT, WORLD);
        for (int peer = 0; peer < ranks; peer++) EXPECT_EQUAL(receive[peer], 10 * peer + rank);
    }
    MPI_Type_free(&empty);
}

SCENARIO(iallgather_described_three_ways) {
    enum { COUNT = 16 };
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT64_T, 0, 16, &spaced);
    MPI_Datatype types[] = {MPI_INT64_T, contiguous(2, MPI_INT64_T), committed(spaced)};
    MPI_Barrier(WORLD);
    for (int turn = 0; turn < 3; turn++) {
        int way = (rank + turn) % 3, count = way == 1 ? COUNT / 2 : COUNT, stride = way == 2 ? 2 : 1;
        int64_t send[2 * COUNT], receive[2 * COUNT * ranks];
        memset(receive, CANARY, sizeof receive);
        for (int i = 0; i < COUNT; i++) send[i * stride] = 100 * rank + i;
        MPI_Request request;
        MPI_Iallgather(send, count, types[way], receive, count, types[way], WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < COUNT * ranks; i++) {
            EXPECT_EQUAL(receive[i * stride], 100 * (i / COUNT) + i % COUNT);
            expect_canaries(&receive[stride == 2 ? 2 * i + 1 : COUNT * ranks + i], sizeof *receive);
        }
    }
    MPI_Type_free(&types[1]);
    MPI_Type_free(&types[2]);
}

/* One rank's type holds absolute addresses, and its buffer is MPI_BOTTOM. */
SCENARIO(bcast_to_absolute_addresses) {
    int apart[2][8] = {0}, together[2] = {7, 9};
    MPI_Aint addresses[2];
    MPI_Datatype type;
    for (int i = 0; i < 2; i++) MPI_Get_address(apart[i], &addresses[i]);
    MPI_Type_create_hindexed_block(2, 1, addresses, MPI_INT, &type);
    MPI_Type_commit(&type);
    if (rank == 0) MPI_Bcast(together, 2, MPI_INT, 0, WORLD);
    else MPI_Bcast(MPI_BOTTOM, 1, type, 0, WORLD);
    for (int i = 0; rank != 0 && i < 2; i++) EXPECT_EQUAL(apart[i][0], together[i]);
    MPI_Type_free(&type);
}
