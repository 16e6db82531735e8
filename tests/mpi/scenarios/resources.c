/* What communicators cost in memory and descriptors. */
#include "harness.h"
#include <malloc.h>
#include <sys/resource.h>

static long long most(long long own) {
    MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_LONG_LONG, MPI_MAX, WORLD);
    return own;
}

static long long memory_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd + segment_bytes();
}

static void alltoall_on(MPI_Comm comm, int count) {
    int size = size_of(comm), own = rank_in(comm);
    int *send = allocate(size * count * sizeof *send), *receive = allocate(size * count * sizeof *receive);
    for (int i = 0; i < size * count; i++) send[i] = 100 * own + i / count;
    MPI_Alltoall(send, count, MPI_INT, receive, count, MPI_INT, comm);
    for (int i = 0; i < size * count; i++) EXPECT_EQUAL(receive[i], 100 * (i / count) + own);
    free(send);
    free(receive);
}

static void use(MPI_Comm comm, int rounds) {
    for (int round = 0; round < rounds; round++) {
        int value = rank_in(comm), root = round % size_of(comm);
        MPI_Bcast(&value, 1, MPI_INT, root, comm);
        EXPECT_EQUAL(value, root);
        expect_sum_of_ranks(comm);
    }
}

/* The second generation must fit in what the first gave back. */
SCENARIO(thousand_live_communicators) {
    static MPI_Comm comms[1000];
    use(WORLD, 20);
    long long memory = memory_in_use(), descriptors = open_descriptors();
    for (int generation = 0; generation < 2; generation++) {
        for (int i = 0; i < LENGTH(comms); i++) {
            MPI_Comm_dup(WORLD, &comms[i]);
            use(comms[i], generation ? 1 : 20);
        }
        measured(generation ? "segment_bytes_again" : "segment_bytes", most(segment_bytes()));
        if (generation == 0) {
            measured("bytes_each", most(memory_in_use() - memory) / LENGTH(comms));
            measured("descriptors_added", most(open_descriptors() - descriptors));
        }
        for (int i = 0; i < LENGTH(comms); i++) MPI_Comm_free(&comms[i]);
    }
}

static void create_and_free(int cycles) {
    for (int cycle = 0; cycle < cycles; cycle++) {
        MPI_Comm comm;
        if (cycle % 2) MPI_Comm_dup(WORLD, &comm);
        else MPI_Comm_split(WORLD, mix(cycle, rank) % 2, mix(rank, cycle) % 8, &comm);
        if (cycle % 4 < 2) MPI_Barrier(comm);
        MPI_Comm_free(&comm);
    }
}

SCENARIO(create_and_free_many_times) {
    create_and_free(2000);
    long long memory = memory_in_use(), descriptors = open_descriptors();
    create_and_free(10000);
    measured("bytes_leaked", most(memory_in_use() - memory));
    measured("descriptors_leaked", most(open_descriptors() - descriptors));
}

SCENARIO(duplicate_and_free) {
    long long memory = 0;
    for (int cycle = -100; cycle < 300; cycle++) {
        MPI_Comm comm;
        if (cycle == 0) memory = memory_in_use();
        MPI_Comm_dup(WORLD, &comm);
        MPI_Barrier(comm);
        MPI_Comm_free(&comm);
    }
    measured("bytes_leaked", most(memory_in_use() - memory));
}

SCENARIO(concurrent_calls_on_many_communicators) {
    enum { COUNT = 201 };
    MPI_Comm comms[COUNT];
    MPI_Request requests[COUNT];
    MPI_Status statuses[COUNT];
    int values[COUNT];
    for (int k = 0; k < COUNT; k++) {
        if (k == 200) {
            MPI_Comm_free(&comms[63]);
            MPI_Comm_dup(WORLD, &comms[63]);
            MPI_Barrier(comms[63]);
        }
        MPI_Comm_dup(WORLD, &comms[k]);
        MPI_Barrier(comms[k]);
    }
    for (int turn = 0; turn < COUNT; turn++) {
        int k = rank % 2 ? turn : COUNT - 1 - turn;
        values[k] = k;
        MPI_Iallreduce(MPI_IN_PLACE, &values[k], 1, MPI_INT, MPI_SUM, comms[k], &requests[k]);
    }
    MPI_Waitall(COUNT, requests, statuses);
    for (int k = 0; k < COUNT; k++) {
        EXPECT_EQUAL(values[k], ranks * k);
        MPI_Comm_free(&comms[k]);
    }
}

SCENARIO(sixteen_spare_descriptors) {
    MPI_Comm comms[100];
    /* The host's own connections, for making communicators, are not the subject. */
    MPI_Comm_dup(WORLD, &comms[0]);
    struct rlimit usual, tight;
    getrlimit(RLIMIT_NOFILE, &usual);
    tight = (struct rlimit){open_descriptors() + 16, usual.rlim_max};
    EXPECT(!setrlimit(RLIMIT_NOFILE, &tight), "cannot lower the limit on descriptors");
    for (int i = 0; i < LENGTH(comms); i++) {
        if (i) MPI_Comm_dup(WORLD, &comms[i]);
        alltoall_on(comms[i], 1);
    }
    setrlimit(RLIMIT_NOFILE, &usual);
    for (int i = 0; i < LENGTH(comms); i++) MPI_Comm_free(&comms[i]);
}

/* Sends enough, to enough peers, to touch all the shared memory that a rank will ever use. */
SCENARIO(shared_memory_after_heavy_use) {
    enum { COUNT = MIB };
    int *buffer = allocate(COUNT * sizeof *buffer);
    for (int size = ranks; size > ranks - 3 && size > 1; size--) {
        MPI_Comm comm = first_ranks(size);
        if (comm == MPI_COMM_NULL) continue;
        use(comm, 2);
        for (int i = 0; i < COUNT; i++) buffer[i] = 1;
        MPI_Allreduce(MPI_IN_PLACE, buffer, COUNT, MPI_INT, MPI_SUM, comm);
        MPI_Bcast(buffer, COUNT, MPI_INT, size - 1, comm);
        for (int i = 0; i < COUNT; i++) EXPECT_EQUAL(buffer[i], size);
        alltoall_on(comm, size == ranks ? COUNT / size : 1);
        MPI_Comm_free(&comm);
    }
    measured("segment_bytes", most(segment_bytes()));
    free(buffer);
}
