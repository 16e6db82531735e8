/* Communicators, types and operations that are freed early, late, in any order, or never. */
#include "harness.h"

SCENARIO(bcast_of_every_power_of_two) {
    char *buffer = allocate(MIB);
    for (int bytes = 1; bytes <= MIB; bytes *= 2) {
        memset(buffer, rank + 1, bytes);
        MPI_Bcast(buffer, bytes, MPI_BYTE, 0, WORLD);
        EXPECT(buffer[0] == 1 && !memcmp(buffer, buffer + 1, bytes - 1), "%d bytes differ from the root's",
               bytes);
    }
    free(buffer);
}

static void duplicate_and_use(MPI_Comm *comms, int count) {
    for (int i = 0; i < count; i++) {
        MPI_Comm_dup(WORLD, &comms[i]);
        expect_sum_of_ranks(comms[i]);
    }
}

SCENARIO(some_never_freed) {
    MPI_Comm comms[10];
    duplicate_and_use(comms, 10);
    for (int i = 0; i < 5; i++) MPI_Comm_free(&comms[2 * i]);
}

/* MPI does not promise that this works, but programs rely on it. */
SCENARIO(freed_in_opposite_orders) {
    MPI_Comm comms[10];
    for (int generation = 0; generation < 3; generation++) {
        duplicate_and_use(comms, 10);
        for (int i = 0; i < 10; i++) MPI_Comm_free(&comms[rank % 2 ? i : 9 - i]);
    }
}

/* Some ranks have freed a communicator, and could reuse what it held, while the others keep theirs. */
SCENARIO(freed_at_different_times) {
    for (int generation = 0; generation < 8; generation++) {
        MPI_Comm old, fresh;
        bool early = mix(generation, rank) % 2;
        duplicate_and_use(&old, 1);
        if (early) MPI_Comm_free(&old);
        duplicate_and_use(&fresh, 1);
        if (!early) MPI_Comm_free(&old);
        expect_sum_of_ranks(fresh);
        MPI_Comm_free(&fresh);
    }
}

static void add_every_second(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((int *)inout)[2 * i] += ((int *)in)[2 * i];
}

SCENARIO(everything_freed_in_flight) {
    enum { COUNT = 20000 };
    int *own = allocate(2 * COUNT * sizeof *own), *sums = allocate(2 * COUNT * sizeof *sums);
    for (int i = 0; i < COUNT; i++) own[2 * i] = rank + 1;
    MPI_Comm comm;
    MPI_Datatype type, others[8];
    MPI_Op op;
    MPI_Request request;
    duplicate_and_use(&comm, 1);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &type);
    MPI_Type_commit(&type);
    MPI_Op_create(add_every_second, true, &op);
    MPI_Iallreduce(own, sums, COUNT, type, op, comm, &request);
    MPI_Type_free(&type);
    MPI_Op_free(&op);
    MPI_Comm_free(&comm);
    for (int i = 0; i < LENGTH(others); i++) {
        MPI_Type_vector(3, 1, 5 + i, MPI_DOUBLE, &others[i]);
        MPI_Type_commit(&others[i]);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT; i++) {
        EXPECT_EQUAL(sums[2 * i], sum_below(ranks + 1));
        expect_canaries(&sums[2 * i + 1], sizeof *sums);
    }
    for (int i = 0; i < LENGTH(others); i++) MPI_Type_free(&others[i]);
    free(own);
    free(sums);
}

static int sum_while_finalizing(MPI_Comm self, int key, void *value, void *state) {
    (void)self, (void)key, (void)value, (void)state;
    expect_sum_of_ranks(WORLD);
    return MPI_SUCCESS;
}

/* Libraries clean up from an attribute of MPI_COMM_SELF, and may still call collectives there. */
/* The host gives each new type the handle of the last, while one type outlasts them all. */
SCENARIO(a_type_for_every_call) {
    enum { ROWS = 5, WIDEST = 7 };
    MPI_Datatype lasting, passing;
    MPI_Type_vector(ROWS, 1, WIDEST, MPI_INT, &lasting);
    MPI_Type_commit(&lasting);
    for (int turn = 0; turn < 150; turn++) {
        int stride = turn % 3 == 2 ? WIDEST : 1 + turn % WIDEST, root = turn % ranks, numbers[ROWS * WIDEST];
        MPI_Type_vector(ROWS, 1, stride, MPI_INT, &passing);
        MPI_Type_commit(&passing);
        for (int i = 0; i < LENGTH(numbers); i++) numbers[i] = rank == root ? i : -1;
        MPI_Bcast(numbers, 1, turn % 3 == 2 ? lasting : passing, root, WORLD);
        MPI_Type_free(&passing);
        for (int i = 0; i < LENGTH(numbers); i++)
            EXPECT_EQUAL(numbers[i], rank == root || (i % stride == 0 && i / stride < ROWS) ? i : -1);
    }
    MPI_Type_free(&lasting);
}

SCENARIO(collective_inside_finalize) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, sum_while_finalizing, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    MPI_Comm_free_keyval(&key);
}
