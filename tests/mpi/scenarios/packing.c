/* Types that only look dense; random types; and packing past 32-bit sizes. */
#include "samples.h"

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

/* A copy of the sample's memory in which the host has unpacked `packed` among canaries. */
static uint8_t *unpacked(const Sample *it, const uint8_t *packed) {
    uint8_t *memory = allocate(it->span);
    MPI_Unpack(packed, it->size, &(int){0}, memory + it->origin, it->count, it->type, WORLD);
    return memory;
}

/* The current sample's memory with zeroes for data, and its origin. */
static const uint8_t *mask;
static MPI_Aint mask_origin;

/* It does not commute, and it spoils its first operand. */
static void keep_first(void *in, void *inout, int *count, MPI_Datatype *type) {
    MPI_Aint lower, extent, lowest, reach;
    MPI_Type_get_extent(*type, &lower, &extent);
    MPI_Type_get_true_extent(*type, &lowest, &reach);
    for (MPI_Aint i = lowest; i < lowest + reach + (*count - 1) * extent; i++)
        if (!mask[mask_origin + i]) ((uint8_t *)inout)[i] = ((uint8_t *)in)[i], ((uint8_t *)in)[i] = 0;
}

static void receive_and_reduce(const Sample *it, MPI_Op op, int seed) {
    uint8_t *expected = unpacked(it, it->packed), *result = allocate(it->span), *other = allocate(it->span);
    if (rank == 0) MPI_Bcast(it->packed, it->size, MPI_PACKED, 0, WORLD);
    else MPI_Bcast(result + it->origin, it->count, it->type, 0, WORLD);
    EXPECT(rank == 0 || !memcmp(result, expected, it->span), "sample %d was unpacked wrongly", seed);
    memset(result, CANARY, it->span);
    MPI_Allreduce((rank ? other : it->memory) + it->origin, result + it->origin, it->count, it->type, op,
                  WORLD);
    EXPECT(!memcmp(result, expected, it->span), "sample %d was reduced wrongly", seed);
    free(expected), free(result), free(other);
}

/* SAMPLES in the environment says how many to try. A type whose elements overlap may only be sent. */
SCENARIO(random_types_as_the_host_packs_them) {
    int samples = getenv("SAMPLES") ? atoi(getenv("SAMPLES")) : 1500, overlapping = 0;
    MPI_Op op;
    MPI_Op_create(keep_first, false, &op);
    for (int seed = 0; seed < samples; seed++) {
        Sample it = draw_sample(seed);
        uint8_t *bytes = allocate(it.size);
        if (rank == 0) MPI_Bcast(it.memory + it.origin, it.count, it.type, 0, WORLD);
        else MPI_Bcast(bytes, it.size, MPI_PACKED, 0, WORLD);
        EXPECT(rank == 0 || !memcmp(bytes, it.packed, it.size), "sample %d was packed wrongly", seed);
        uint8_t *zeroed = unpacked(&it, memset(bytes, 0, it.size));
        int covered = 0;
        for (int i = 0; i < it.span; i++) covered += !zeroed[i];
        mask = zeroed, mask_origin = it.origin;
        if (covered == it.size) receive_and_reduce(&it, op, seed);
        else overlapping++;
        free(bytes), free(zeroed), free_sample(&it);
    }
    EXPECT(overlapping > samples / 20 && overlapping < samples / 2, "%d samples overlap", overlapping);
    MPI_Op_free(&op);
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
