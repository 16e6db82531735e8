/* For TIERCOLL_REPRODUCIBLE=1: sums of values that round differently in every order. */
#include "harness.h"
#include <math.h>

enum { PERIOD = 61, MOST = 200000 };

static double input(int index) {
    uint64_t random = mix(rank, index % PERIOD);
    return ldexp((int64_t)random, random % 16);
}

static void expect_repeats(const double *sums, int first, int count, const double *period) {
    for (int i = 0; i < count; i++) EXPECT_EQUAL(sums[i], period[(first + i) % PERIOD]);
}

/* Inputs repeat, so results must too, whatever the count, the position and the collective. */
SCENARIO(same_bits_for_any_count) {
    double *own = allocate(MOST * sizeof *own), *sums = allocate(MOST * sizeof *sums), period[PERIOD];
    for (int i = 0; i < MOST; i++) own[i] = input(i);
    for (int i = 0; i < PERIOD; i++) MPI_Allreduce(&own[i], &period[i], 1, MPI_DOUBLE, MPI_SUM, WORLD);
    for (int count = MOST; count >= ranks; count /= 5) {
        int root = count % ranks, share = count / ranks;
        MPI_Allreduce(own, sums, count, MPI_DOUBLE, MPI_SUM, WORLD);
        expect_repeats(sums, 0, count, period);
        MPI_Reduce_scatter_block(own, sums, share, MPI_DOUBLE, MPI_SUM, WORLD);
        expect_repeats(sums, rank * share, share, period);
        MPI_Reduce(own, sums, count, MPI_DOUBLE, MPI_SUM, root, WORLD);
        if (rank == root) expect_repeats(sums, 0, count, period);
    }
    uint64_t digest = 0, bits;
    for (int i = 0; i < PERIOD; i++)
        digest = mix(digest, *(uint64_t *)memcpy(&bits, &period[i], sizeof bits));
    measured("digest", digest >> 1);
    free(own);
    free(sums);
}
