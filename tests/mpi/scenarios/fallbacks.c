/* Communicators that tiercoll leaves, or may leave, to the host. Each scenario's calls under test are
 * scans or allreduces, so that the report tells them from those that the host makes for itself. */
#include "harness.h"

static void expect_scan_of_ones(MPI_Comm comm) {
    int one = 1, sum = -1;
    MPI_Scan(&one, &sum, 1, MPI_INT, MPI_SUM, comm);
    EXPECT_EQUAL(sum, rank_in(comm) + 1);
}

/* 3 scans with tiercoll switched off, and 5 with it on. */
SCENARIO(switched_off_by_info_key) {
    MPI_Info info;
    MPI_Comm comm;
    MPI_Info_create(&info);
    MPI_Info_set(info, "tiercoll_enable", "false");
    MPI_Comm_dup_with_info(WORLD, info, &comm);
    MPI_Info_free(&info);
    for (int i = 0; i < 3; i++) expect_scan_of_ones(comm);
    for (int i = 0; i < 5; i++) expect_scan_of_ones(WORLD);
    MPI_Comm_free(&comm);
}

/* 20 scans on a communicator that never sees a blocking call. */
SCENARIO(only_non_blocking) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    for (int round = 0; round < 20; round++) {
        int sum = -1;
        MPI_Request request;
        /* Starting is local: rank 1 starts only once rank 0's start has returned. */
        if (rank == 1) MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Iscan(&round, &sum, 1, MPI_INT, MPI_SUM, comm, &request);
        if (rank == 0) MPI_Send(NULL, 0, MPI_BYTE, 1, 0, WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        EXPECT_EQUAL(sum, round * (rank + 1));
    }
    MPI_Comm_free(&comm);
}

/* An allreduce between the two sides, then one scan over both. */
static void use_both_sides(MPI_Comm sides, bool high) {
    int one = 1, sum = -1, others;
    MPI_Comm merged;
    MPI_Comm_remote_size(sides, &others);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, sides);
    EXPECT_EQUAL(sum, others);
    MPI_Intercomm_merge(sides, high, &merged);
    expect_scan_of_ones(merged);
    expect_sum_of_ranks(merged);
    MPI_Comm_free(&merged);
}

SCENARIO(merged_halves) {
    MPI_Comm half, sides;
    MPI_Comm_split(WORLD, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, !(rank % 2), 0, &sides);
    use_both_sides(sides, rank % 2);
    MPI_Comm_free(&sides);
    MPI_Comm_free(&half);
}

/* Spawns two processes of ./child, which must run the same scenario, and says whether this is one of them. */
static bool spawn(MPI_Comm *sides) {
    MPI_Comm_get_parent(sides);
    expect_sum_of_ranks(WORLD);
    if (*sides != MPI_COMM_NULL) return true;
    MPI_Comm_spawn("./child", MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, WORLD, sides, MPI_ERRCODES_IGNORE);
    return false;
}

/* Two scans on a new communicator of this job alone. */
static void use_own_job(void) {
    MPI_Comm reversed;
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    for (int i = 0; i < 2; i++) expect_scan_of_ones(reversed);
    MPI_Comm_free(&reversed);
}

SCENARIO(spawned) {
    MPI_Comm sides;
    bool child = spawn(&sides);
    use_both_sides(sides, child);
    use_own_job();
    MPI_Comm_disconnect(&sides);
}

#if OMPI_MAJOR_VERSION >= 5
/* The MPICH family crashes on such a group by itself. */
SCENARIO(spawned_and_joined_by_groups) {
    MPI_Comm sides, both;
    MPI_Group jobs[2], all;
    bool child = spawn(&sides);
    MPI_Comm_group(sides, &jobs[child]);
    MPI_Comm_remote_group(sides, &jobs[!child]);
    MPI_Group_union(jobs[0], jobs[1], &all);
    MPI_Comm_create_from_group(all, "both", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &both);
    expect_scan_of_ones(both);
    use_own_job();
    MPI_Comm_free(&both);
    MPI_Group_free(&all);
    for (int i = 0; i < 2; i++) MPI_Group_free(&jobs[i]);
    MPI_Comm_disconnect(&sides);
}
#endif
