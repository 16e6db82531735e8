/* Messages large enough to outgrow a facility, or a 32-bit count. */
#include "harness.h"

SCENARIO(allreduce_32_mib) {
    enum { COUNT = 8 * MIB };
    int *buffer = allocate(COUNT * sizeof *buffer);
    for (int i = 0; i < COUNT; i++) buffer[i] = 1;
    MPI_Allreduce(MPI_IN_PLACE, buffer, COUNT, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < COUNT; i++) EXPECT_EQUAL(buffer[i], ranks);
    free(buffer);
}

SCENARIO(bcast_8_mib) {
    enum { COUNT = 2 * MIB };
    int *buffer = allocate(COUNT * sizeof *buffer);
    for (int root = 0; root < ranks; root++) {
        for (int i = 0; i < COUNT; i++) buffer[i] = i + rank;
        MPI_Bcast(buffer, COUNT, MPI_INT, root, WORLD);
        for (int i = 0; i < COUNT; i++) EXPECT_EQUAL(buffer[i], i + root);
    }
    free(buffer);
}

/* 2^31 + 8 bytes: as that many elements where MPI can count them, else as words. */
SCENARIO(past_2_gib) {
    const size_t words = (1u << 28) + 1;
    const uint64_t ones = 0x0101010101010101;
    uint64_t *buffer = allocate(words * sizeof *buffer);
    for (size_t i = 0; i < words; i++) buffer[i] = ones;
#if MPI_VERSION >= 4
    MPI_Allreduce_c(MPI_IN_PLACE, buffer, words * sizeof *buffer, MPI_UINT8_T, MPI_SUM, WORLD);
#else
    MPI_Allreduce(MPI_IN_PLACE, buffer, words, MPI_UINT64_T, MPI_SUM, WORLD);
#endif
    for (size_t i = 0; i < words; i++) EXPECT_EQUAL(buffer[i], ranks * ones);
    for (size_t i = 0; rank == 0 && i < words; i++) buffer[i] = i;
    MPI_Bcast(buffer, words, MPI_UINT64_T, 0, WORLD);
    for (size_t i = 0; i < words; i++) EXPECT_EQUAL(buffer[i], i);
    free(buffer);
}

SCENARIO(alltoall_in_place) {
    enum { COUNT = 100000 };
    int *blocks = allocate(ranks * COUNT * sizeof *blocks);
    for (int i = 0; i < ranks * COUNT; i++) blocks[i] = ranks * i + rank;
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_INT, blocks, COUNT, MPI_INT, WORLD);
    for (int i = 0; i < ranks * COUNT; i++) EXPECT_EQUAL(blocks[i], ranks * (rank * COUNT + i % COUNT) + i / COUNT);
    free(blocks);
}
