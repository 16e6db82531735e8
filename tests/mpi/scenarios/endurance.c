/* Long runs of small calls, in which slots, flags and counters are reused many times. */
#include "harness.h"

SCENARIO(ten_thousand_sums) {
    for (int round = 0; round < 10000; round++) {
        int one = 1, sum = 0;
        MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD);
        EXPECT_EQUAL(sum, ranks);
    }
}

/* Enough rounds to wrap a 16-bit counter or tag several times. */
SCENARIO(no_stale_word) {
    uint64_t words[512];
    for (uint64_t round = 0; round < 200000; round++) {
        int count = 1 + mix(round, 0) % (1 << round % 10), root = round % ranks;
        for (int i = 0; rank == root && i < count; i++) words[i] = round;
        MPI_Bcast(words, count, MPI_UINT64_T, root, WORLD);
        for (int i = 0; i < count; i++) EXPECT_EQUAL(words[i], round);
    }
}

/* A root that never waits runs far ahead of a slow rank, and must not overwrite what that has yet to read. */
SCENARIO(root_runs_ahead) {
    for (int round = 0; round < 20000; round++) {
        int value = rank == 0 ? round : -1;
        for (double until = MPI_Wtime() + 0.02; rank == 1 && round % 5000 == 1 && MPI_Wtime() < until;) {
        }
        MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
        EXPECT_EQUAL(value, round);
    }
}
