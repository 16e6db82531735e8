/* Results that depend on knowing where each rank is. */
#include "harness.h"

static void gather_to_every_root(MPI_Comm comm) {
    int own = rank_in(comm), counts[ranks], displacements[ranks], copies[ranks], all[sum_below(ranks + 1)];
    for (int peer = 0; peer < ranks; peer++) {
        counts[peer] = peer + 1;
        displacements[peer] = sum_below(peer + 1);
        copies[peer] = own;
    }
    for (int root = 0; root < ranks; root++) {
        memset(all, CANARY, sizeof all);
        MPI_Gatherv(copies, own + 1, MPI_INT, all, counts, displacements, MPI_INT, root, comm);
        for (int peer = 0; own == root && peer < ranks; peer++)
            for (int i = 0; i <= peer; i++) EXPECT_EQUAL(all[displacements[peer] + i], peer);
    }
}

SCENARIO(gatherv_in_any_rank_order) {
    gather_to_every_root(WORLD);
    for (int permutation = 0; permutation < 6; permutation++) {
        MPI_Comm shuffled;
        MPI_Comm_split(WORLD, 0, mix(permutation, rank) % 1000, &shuffled);
        gather_to_every_root(shuffled);
        MPI_Comm_free(&shuffled);
    }
}

SCENARIO(reduce_around_2_kib) {
    int twelves[513], sums[513];
    for (int i = 0; i < LENGTH(twelves); i++) twelves[i] = 12;
    for (int count = 512; count <= 513; count++)
        for (int round = 0; round < 25; round++) {
            memset(sums, 0, sizeof sums);
            MPI_Reduce(twelves, sums, count, MPI_INT, MPI_SUM, 0, WORLD);
            for (int i = 0; rank == 0 && i < count; i++) EXPECT_EQUAL(sums[i], 12 * ranks);
        }
}
