/* The edges of reduction arithmetic: signs, widths, wrapping and order. */
#include "harness.h"
#include <limits.h>
#include <math.h>
#include <sched.h>

static long reduce_long(long first, long others, MPI_Op op) {
    long value = rank == 0 ? first : others;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_LONG, op, WORLD);
    return value;
}

SCENARIO(long_is_signed_and_wide) {
    long least = reduce_long(-1, 5, MPI_MIN), most = reduce_long(-1, 5, MPI_MAX),
         wide = reduce_long(1L << 40, 1, MPI_MAX);
    EXPECT_EQUAL(least, -1);
    EXPECT_EQUAL(most, 5);
    EXPECT_EQUAL(wide, 1L << 40);
}

SCENARIO(unsigned_types_are_unsigned) {
    MPI_Datatype types[] = {MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT,     MPI_UNSIGNED,
                            MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UINT8_T,
                            MPI_UINT16_T,      MPI_UINT32_T,           MPI_UINT64_T};
    for (int type = 0; type < LENGTH(types); type++) {
        _Alignas(8) uint8_t own[16] = {0}, least[16], most[16];
        int size;
        MPI_Type_size(types[type], &size);
        memset(own + (rank % 2 ? 0 : size), 0xff, size);
        MPI_Allreduce(own, least, 2, types[type], MPI_MIN, WORLD);
        MPI_Allreduce(own, most, 2, types[type], MPI_MAX, WORLD);
        for (int i = 0; i < 2 * size; i++)
            EXPECT(least[i] == 0 && most[i] == 0xff, "type %d is compared as signed", type);
    }
}

/* MPI does not promise this; tiercoll does. */
SCENARIO(integers_wrap_in_every_lane) {
    enum { MOST = 257, ALIGNMENTS = 32 };
    MPI_Comm pair = first_ranks(2);
    if (pair == MPI_COMM_NULL) return;
    _Alignas(64) short own[MOST + ALIGNMENTS], sums[MOST + ALIGNMENTS];
    for (int i = 0; i < LENGTH(own); i++) own[i] = 16384;
    for (int count = 1; count <= MOST; count++)
        for (int shift = 0; shift < ALIGNMENTS; shift++) {
            short *result = sums + (shift + count) % ALIGNMENTS;
            memset(sums, 0, sizeof sums);
            MPI_Allreduce(own + shift, result, count, MPI_SHORT, MPI_SUM, pair);
            for (int i = 0; i < count; i++) EXPECT_EQUAL(result[i], SHRT_MIN);
        }
    uint8_t bytes[MOST];
    memset(bytes, rank ? 100 : 200, sizeof bytes);
    MPI_Allreduce(MPI_IN_PLACE, bytes, MOST, MPI_UINT8_T, MPI_SUM, pair);
    for (int i = 0; i < MOST; i++) EXPECT_EQUAL(bytes[i], 44);
    MPI_Comm_free(&pair);
}

typedef struct {
    uint64_t value, length;
} Digits;

static Digits joined(Digits left, Digits right) {
    for (uint64_t i = 0; i < right.length; i++) left.value *= 10;
    return (Digits){left.value + right.value, left.length + right.length};
}

static void join_digits(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((Digits *)inout)[i] = joined(((Digits *)in)[i], ((Digits *)inout)[i]);
}

static void expect_digits(const Digits *results, int count, int contributors) {
    Digits expected = {0, 0};
    for (int peer = 0; peer < contributors; peer++) expected = joined(expected, (Digits){(peer + 1) % 10, 1});
    for (int i = 0; i < count; i++) {
        EXPECT_EQUAL(results[i].value, expected.value);
        EXPECT_EQUAL(results[i].length, expected.length);
    }
}

SCENARIO(non_commutative_keeps_rank_order) {
    enum { MOST = 4096 };
    Digits *own = allocate(MOST * ranks * sizeof *own), *results = allocate(MOST * sizeof *results);
    for (int i = 0; i < MOST * ranks; i++) own[i] = (Digits){(rank + 1) % 10, 1};
    MPI_Datatype type;
    MPI_Op join;
    MPI_Type_contiguous(2, MPI_UINT64_T, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(join_digits, false, &join);
    for (int count = 1; count <= MOST; count *= 64) {
        MPI_Reduce_scatter_block(own, results, count, type, join, WORLD);
        expect_digits(results, count, ranks);
        MPI_Scan(own, results, count, type, join, WORLD);
        expect_digits(results, count, rank + 1);
        MPI_Reduce(own, results, count, type, join, 1, WORLD);
        if (rank == 1) expect_digits(results, count, ranks);
        MPI_Allreduce(own, results, count, type, join, WORLD);
        expect_digits(results, count, ranks);
    }
    MPI_Op_free(&join);
    MPI_Type_free(&type);
    free(own);
    free(results);
}

static void add_and_scribble(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((int *)inout)[i] += ((int *)in)[i];
    memset(in, CANARY, *count * sizeof(int));
}

/* Some programs use the first operand as scratch memory. */
SCENARIO(user_operation_that_writes_to_its_input) {
    enum { MOST = 1 << 16 };
    int *own = allocate(MOST * sizeof *own), *sums = allocate(MOST * sizeof *sums);
    for (int i = 0; i < MOST; i++) own[i] = rank + i;
    for (int commutes = 0; commutes < 2; commutes++) {
        MPI_Op op;
        MPI_Op_create(add_and_scribble, commutes, &op);
        for (int count = 1; count <= MOST; count *= 16) {
            MPI_Allreduce(own, sums, count, MPI_INT, op, WORLD);
            for (int i = 0; i < count; i++) EXPECT_EQUAL(sums[i], sum_below(ranks) + ranks * i);
            MPI_Scan(own, sums, count, MPI_INT, op, WORLD);
            for (int i = 0; i < count; i++) EXPECT_EQUAL(sums[i], sum_below(rank + 1) + (rank + 1) * i);
        }
        MPI_Op_free(&op);
    }
    for (int i = 0; i < MOST; i++) EXPECT_EQUAL(own[i], rank + i);
    free(own);
    free(sums);
}

/* Reduces values whose result depends on the order of evaluation, with ranks arriving at random. */
static void expect_stable_bits(const double values[4], MPI_Op op, int rounds) {
    uint64_t first = 0, all[ranks];
    for (int round = 0; round < rounds; round++) {
        uint64_t bits;
        for (int delay = mix(round, rank) % 4; delay--;) sched_yield();
        MPI_Allreduce(&values[rank % 4], &bits, 1, MPI_DOUBLE, op, WORLD);
        if (round == 0) first = bits;
        EXPECT_EQUAL(bits, first);
    }
    MPI_Allgather(&first, 1, MPI_UINT64_T, all, 1, MPI_UINT64_T, WORLD);
    for (int peer = 0; peer < ranks; peer++) EXPECT_EQUAL(all[peer], first);
}

SCENARIO(same_bits_on_every_rank_and_round) {
    expect_stable_bits((double[]){1e16, 1, -1e16, 1}, MPI_SUM, 1000);
    expect_stable_bits((double[]){1, NAN, 2, -NAN}, MPI_MAX, 100);
    expect_stable_bits((double[]){0.0, -0.0, -0.0, 0.0}, MPI_MAX, 100);
}
