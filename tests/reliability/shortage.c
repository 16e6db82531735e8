/* Rank 1 runs out of something, for 3 ranks or more. Each scenario must be the program's first. */
#include "../mpi/scenarios/call.h"
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static struct rlimit usual;

static void limit(int resource, rlim_t most) {
    getrlimit(resource, &usual);
    if (rank == 1) EXPECT(!setrlimit(resource, &(struct rlimit){most, usual.rlim_max}), "cannot set a limit");
}

static long addresses_in_use(void) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    EXPECT(fscanf(file, "%ld", &pages) == 1, "cannot read this process's size");
    fclose(file);
    return pages * sysconf(_SC_PAGESIZE);
}

static void limit_addresses(long spare) { limit(RLIMIT_AS, addresses_in_use() + spare); }

static void run_every_collective(void) {
    for (int collective = 0; collective < COLLECTIVES; collective++) run_call(collective, WORLD, collective, KIB);
}

SCENARIO(no_descriptors) {
    limit(RLIMIT_NOFILE, 0);
    run_every_collective();
    setrlimit(RLIMIT_NOFILE, &usual);
}

SCENARIO(no_addresses) {
    limit_addresses(100 * MIB);
    run_every_collective();
    setrlimit(RLIMIT_AS, &usual);
}

/* Locking a segment would fill all of it. */
SCENARIO(all_memory_locked) {
    EXPECT(!mlockall(MCL_FUTURE), "cannot lock memory");
    run_every_collective();
    long long bytes = segment_bytes();
    MPI_Allreduce(MPI_IN_PLACE, &bytes, 1, MPI_LONG_LONG, MPI_MAX, WORLD);
    measured("segment_bytes", bytes);
}

/* Rank 1 cannot allocate a copy of its 48 MiB, which it needs to pack them, or to exchange them in place. */
static void fail_everywhere(bool set_up, bool blocking, bool packed) {
    const int count = 12 * MIB / ranks;
    int *buffer = mmap(NULL, 96 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), length;
    MPI_Datatype type;
    MPI_Comm comm;
    MPI_Request request;
    MPI_Type_create_resized(MPI_INT, 0, (packed && rank == 1 ? 2 : 1) * sizeof(int), &type);
    MPI_Type_commit(&type);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    if (set_up) MPI_Barrier(comm);

    limit_addresses(16 * MIB);
    int code = blocking ? MPI_Alltoall(MPI_IN_PLACE, 0, type, buffer, count, type, comm)
                        : MPI_Ialltoall(MPI_IN_PLACE, 0, type, buffer, count, type, comm, &request);
    if (!blocking && code == MPI_SUCCESS) code = MPI_Wait(&request, MPI_STATUS_IGNORE);
    setrlimit(RLIMIT_AS, &usual);

    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(code, text, &length);
    EXPECT(strstr(text, "no memory") || strstr(text, "gave up"), "the call ended with: %s", text);
    EXPECT(MPI_Barrier(comm) != MPI_SUCCESS, "a failed communicator went on");
    MPI_Comm_free(&comm);
    MPI_Type_free(&type);
    munmap(buffer, 96 * MIB);
}

SCENARIO(no_memory_for_a_call) {
    expect_sum_of_ranks(WORLD);
    fail_everywhere(true, true, false);
    fail_everywhere(true, true, true);
    fail_everywhere(false, true, true);
    fail_everywhere(true, false, true);
    expect_sum_of_ranks(WORLD);
}

/* Ever new pairs of ranks use up rank 1's communicators for notes, which ranks on three nodes then lack. */
SCENARIO(no_memory_and_no_notes) {
    for (int turn = 0; turn < 20; turn++) {
        MPI_Comm pair;
        MPI_Comm_split(WORLD, rank == turn % 2 * 2, rank, &pair);
        expect_sum_of_ranks(pair);
        MPI_Comm_free(&pair);
    }
    fail_everywhere(true, true, false);
    expect_sum_of_ranks(WORLD);
}
