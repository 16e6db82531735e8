/* Types that look dense by their size and extent, but are not; and packing past 32-bit sizes. */
#include "harness.h"

/* Broadcasts 0, 1, 2, 3 from plain integers into one element of `type`, at the middle of a buffer. */
static void expect_order(MPI_Datatype type, int first, const int expected[4]) {
    int plain[] = {0, 1, 2, 3}, buffer[16];
    memset(buffer, CANARY, sizeof buffer);
    if (rank == 0) MPI_Bcast(plain, 4, MPI_INT, 0, WORLD);
    else MPI_Bcast(buffer + 8, 1, committed(type), 0, WORLD);
    for (int i = 0; rank && i < 4; i++) EXPECT_EQUAL(buffer[8 + first + i], expected[i]);
    expect_canaries(buffer, (8 + first) * sizeof *buffer);
    expect_canaries(buffer + 12 + first, (4 - first) * sizeof *buffer);
    MPI_Type_free(&type);
}

SCENARIO(gapless_but_out_of_order) {
    MPI_Datatype type, inner, column;
    MPI_Type_vector(4, 1, -1, MPI_INT, &type);
    expect_order(type, -3, (int[]){3, 2, 1, 0});
    MPI_Type_indexed(2, (int[]){1, 3}, (int[]){3, 0}, MPI_INT, &type);
    expect_order(type, 0, (int[]){1, 2, 3, 0});
    MPI_Type_indexed(3, (int[]){1, 0, 3}, (int[]){-2, 5, -1}, MPI_INT, &type);
    expect_order(type, -2, (int[]){0, 1, 2, 3});
    MPI_Type_create_indexed_block(2, 2, (int[]){0, -2}, MPI_INT, &type);
    expect_order(type, -2, (int[]){2, 3, 0, 1});
    MPI_Type_create_hindexed_block(2, 1, (MPI_Aint[]){4, 0}, MPI_INT, &inner);
    MPI_Type_create_struct(2, (int[]){2, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_INT, inner}, &type);
    expect_order(type, 0, (int[]){0, 1, 3, 2});
    MPI_Type_create_subarray(1, (int[]){2}, (int[]){2}, (int[]){0}, MPI_ORDER_C, inner, &type);
    expect_order(type, 0, (int[]){1, 0, 3, 2});
    MPI_Type_free(&inner);
    MPI_Type_vector(2, 1, 2, MPI_INT, &inner);
    MPI_Type_create_resized(inner, 0, sizeof(int), &column);
    MPI_Type_contiguous(2, column, &type);
    expect_order(type, 0, (int[]){0, 2, 1, 3});
    MPI_Type_free(&inner);
    MPI_Type_free(&column);
}

/* For 2 ranks. Rank 1 receives 2 GiB and a little as one element, whose first block lies last. */
SCENARIO(one_element_past_2_gib) {
    const int words = (1 << 28) + 1;
    uint64_t *buffer = allocate(words * sizeof *buffer);
    MPI_Datatype type;
    MPI_Type_indexed(2, (int[]){1, words - 1}, (int[]){words - 1, 0}, MPI_UINT64_T, &type);
    for (int i = 0; rank == 0 && i < words; i++) buffer[i] = i;
    if (rank == 0) MPI_Bcast(buffer, words, MPI_UINT64_T, 0, WORLD);
    else MPI_Bcast(buffer, 1, committed(type), 0, WORLD);
    for (int i = 0; rank && i < words; i++) EXPECT_EQUAL(buffer[i], (i + 1u) % words);
    MPI_Type_free(&type);
    free(buffer);
}
