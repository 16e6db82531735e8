/* A rank that leaves a collective owes nothing, and one that waits in it keeps the host moving. */
#include "call.h"
#include <fcntl.h>
#include <unistd.h>

/* The program's very first collective when this family runs first. */
SCENARIO(bcast_then_stay_out_of_mpi) {
    for (int root = 0; root < ranks; root++) {
        char bytes[128];
        memset(bytes, rank, sizeof bytes);
        MPI_Bcast(bytes, sizeof bytes, MPI_BYTE, root, WORLD);
        meet_outside_mpi();
        for (int i = 0; i < LENGTH(bytes); i++) EXPECT_EQUAL(bytes[i], root);
    }
}

SCENARIO(barrier_with_a_late_rank) {
    if (rank == 0) {
        usleep(200000);
        close(creat("late-rank-entered", 0600));
    }
    MPI_Barrier(WORLD);
    EXPECT(!access("late-rank-entered", F_OK), "left the barrier before rank 0 entered it");
    meet_outside_mpi();
}

SCENARIO(every_collective_then_stay_out_of_mpi) {
    for (int turn = 0; turn < 3 * COLLECTIVES; turn++) {
        run_call(turn % COLLECTIVES, WORLD, turn, 256 * KIB);
        meet_outside_mpi();
    }
}

/* Rank 1 reaches the collective only once rank 0, inside it, has taken a message. */
SCENARIO(synchronous_send_across_every_collective) {
    enum { BYTES = 4 * MIB };
    char *message = allocate(BYTES);
    for (int collective = 0; collective < COLLECTIVES; collective++) {
        MPI_Request request = MPI_REQUEST_NULL;
        if (rank == 0) MPI_Irecv(message, BYTES, MPI_BYTE, 1, 0, WORLD, &request);
        if (rank == 1) MPI_Ssend(memset(message, collective, BYTES), BYTES, MPI_BYTE, 0, 0, WORLD);
        run_call(collective, WORLD, collective, 64 * KIB);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (rank == 0)
            EXPECT(message[0] == collective && !memcmp(message, message + 1, BYTES - 1),
                   "the message is damaged");
    }
    free(message);
}

SCENARIO(passive_put_across_every_collective) {
    int *exposed = allocate(COLLECTIVES * sizeof *exposed);
    MPI_Win window;
    MPI_Win_create(exposed, COLLECTIVES * sizeof *exposed, sizeof *exposed, MPI_INFO_NULL, WORLD, &window);
    for (int collective = 0; collective < COLLECTIVES; collective++) {
        if (rank == 1) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
            MPI_Put(&collective, 1, MPI_INT, 0, collective, 1, MPI_INT, window);
            MPI_Win_unlock(0, window);
        }
        run_call(collective, WORLD, collective, 64 * KIB);
    }
    MPI_Win_free(&window);
    for (int i = 0; rank == 0 && i < COLLECTIVES; i++) EXPECT_EQUAL(exposed[i], i);
    free(exposed);
}

/* Rank 1 sends only once its collective is complete, which needs rank 0 to do its part from inside MPI_Recv.
 */
SCENARIO(non_blocking_advances_inside_a_receive) {
    for (int collective = 0; collective < COLLECTIVES; collective++) {
        Call *call = plan_call(collective, NON_BLOCKING, WORLD, collective, MIB);
        fill_call(call, 0);
        issue_call(call);
        if (rank == 0) MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&call->request, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(NULL, 0, MPI_BYTE, 0, 0, WORLD);
        check_call(call);
        free_call(call);
    }
}

/* A receive of anything must catch the program's own message, and none of a collective's. */
SCENARIO(wildcard_receive_across_every_collective) {
    int received = -1;
    MPI_Request request;
    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    for (int collective = 0; collective < COLLECTIVES; collective++)
        run_call(collective, WORLD, collective, KIB);
    MPI_Send(&rank, 1, MPI_INT, (rank + 1) % ranks, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_EQUAL(received, (rank + ranks - 1) % ranks);
    MPI_Barrier(WORLD);
}
