/* Buffers of every construction and length. */
#include "harness.h"
#include <math.h>

enum {
    DUP,
    CONTIGUOUS,
    VECTOR,
    HVECTOR,
    INDEXED,
    HINDEXED,
    INDEXED_BLOCK,
    HINDEXED_BLOCK,
    STRUCT,
    SUBARRAY,
    DARRAY,
    RESIZED,
    CONSTRUCTORS
};

/* A type of exactly one inner element. */
static MPI_Datatype wrap(int constructor, MPI_Datatype inner) {
    MPI_Datatype type;
    MPI_Aint lower, extent, origin[] = {0};
    int one[] = {1}, zero[] = {0}, block[] = {MPI_DISTRIBUTE_BLOCK}, standard[] = {MPI_DISTRIBUTE_DFLT_DARG};
    MPI_Type_get_extent(inner, &lower, &extent);
    switch (constructor) {
    case DUP: MPI_Type_dup(inner, &type); break;
    case CONTIGUOUS: MPI_Type_contiguous(1, inner, &type); break;
    case VECTOR: MPI_Type_vector(1, 1, 3, inner, &type); break;
    case HVECTOR: MPI_Type_create_hvector(1, 1, 24, inner, &type); break;
    case INDEXED: MPI_Type_indexed(1, one, zero, inner, &type); break;
    case HINDEXED: MPI_Type_create_hindexed(1, one, origin, inner, &type); break;
    case INDEXED_BLOCK: MPI_Type_create_indexed_block(1, 1, zero, inner, &type); break;
    case HINDEXED_BLOCK: MPI_Type_create_hindexed_block(1, 1, origin, inner, &type); break;
    case STRUCT: MPI_Type_create_struct(1, one, origin, &inner, &type); break;
    case SUBARRAY: MPI_Type_create_subarray(1, one, one, zero, MPI_ORDER_C, inner, &type); break;
    case DARRAY: MPI_Type_create_darray(1, 0, 1, one, block, standard, one, MPI_ORDER_C, inner, &type); break;
    default: MPI_Type_create_resized(inner, lower, extent, &type);
    }
    return committed(type);
}

/* Gathers rank + 1 with a type whose extent is `stride` words, and frees the type. */
static void gather_and_free(MPI_Datatype type, int stride) {
    uint32_t own = rank + 1, all[ranks][stride];
    memset(all, CANARY, sizeof all);
    MPI_Allgather(&own, 1, type, all, 1, type, WORLD);
    for (int peer = 0; peer < ranks; peer++) {
        EXPECT_EQUAL(all[peer][0], peer + 1u);
        expect_canaries(&all[peer][1], sizeof all[peer] - sizeof own);
    }
    MPI_Type_free(&type);
}

/* Dense and spaced types alternate, so a freed type's handle comes back with another meaning. */
SCENARIO(every_type_constructor) {
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_UINT32_T, 0, 8, &spaced);
    for (int inner = 0; inner < CONSTRUCTORS; inner++) {
        gather_and_free(wrap(inner, MPI_UINT32_T), 1);
        for (int outer = 0; outer < CONSTRUCTORS; outer++)
            for (int stride = 1; stride <= 2; stride++) {
                MPI_Datatype nested = wrap(inner, stride == 1 ? MPI_UINT32_T : spaced);
                gather_and_free(wrap(outer, nested), stride);
                MPI_Type_free(&nested);
            }
    }
    MPI_Type_free(&spaced);
}

/* Each class of lengths has its own loop. */
SCENARIO(runs_of_every_length) {
    enum { RUNS = 3 };
    for (int length = 1; length <= 70; length++) {
        MPI_Datatype run, spaced;
        MPI_Type_contiguous(length, MPI_UINT8_T, &run);
        MPI_Type_create_resized(run, 0, length + 1, &spaced);
        uint8_t own[RUNS][length + 1], all[ranks * RUNS][length + 1];
        memset(all, CANARY, sizeof all);
        for (int i = 0; i < RUNS; i++)
            for (int j = 0; j <= length; j++) own[i][j] = mix(rank * RUNS + i, j);
        spaced = committed(spaced);
        MPI_Allgather(own, RUNS, spaced, all, RUNS, spaced, WORLD);
        for (int i = 0; i < ranks * RUNS; i++) {
            for (int j = 0; j < length; j++) EXPECT_EQUAL(all[i][j], (uint8_t)mix(i, j));
            expect_canaries(&all[i][length], 1);
        }
        MPI_Type_free(&run);
        MPI_Type_free(&spaced);
    }
}

SCENARIO(allreduce_in_place_up_to_4_mib) {
    int *buffer = allocate(4 * MIB + sizeof *buffer);
    for (int power = 1; power <= MIB; power *= 4)
        for (int count = power - 1; count <= power; count++) {
            for (int i = 0; i < count; i++) buffer[i] = rank + i;
            MPI_Allreduce(MPI_IN_PLACE, buffer, count, MPI_INT, MPI_SUM, WORLD);
            for (int i = 0; i < count; i++) EXPECT_EQUAL(buffer[i], sum_below(ranks) + ranks * i);
            expect_canaries(buffer + power, sizeof *buffer);
        }
    free(buffer);
}

SCENARIO(iallreduce_in_place) {
    double values[] = {rank, rank ? 1.0 / rank : 0}, harmonic = 0;
    for (int peer = 1; peer < ranks; peer++) harmonic += 1.0 / peer;
    MPI_Request request;
    MPI_Barrier(WORLD);
    MPI_Iallreduce(MPI_IN_PLACE, values, 2, MPI_DOUBLE, MPI_SUM, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT_EQUAL(values[0], sum_below(ranks));
    EXPECT(fabs(values[1] - harmonic) < 1e-14, "the sum is %.17g, not %.17g", values[1], harmonic);
}

/* Fewer elements than ranks leave some ranks with no share of the work. */
SCENARIO(every_small_count_at_every_size) {
    for (int size = 2; size <= ranks; size++) {
        MPI_Comm comm = first_ranks(size);
        if (comm == MPI_COMM_NULL) continue;
        for (int count = 0; count <= size + 1; count++) {
            float ones[size + 1], sums[size + 3];
            for (int i = 0; i <= size; i++) ones[i] = 1;
            memset(sums, CANARY, sizeof sums);
            MPI_Allreduce(ones, sums + 1, count, MPI_FLOAT, MPI_SUM, comm);
            for (int i = 1; i <= count; i++) EXPECT_EQUAL(sums[i], size);
            expect_canaries(sums, sizeof *sums);
            expect_canaries(sums + 1 + count, (size + 2 - count) * sizeof *sums);
        }
        MPI_Comm_free(&comm);
    }
}
