/* Each type and operation has the meaning that the header gives it. */
#include <complex.h>
#include <stdbool.h>

#include "job.h"

/* Ranks 0 and 1 combine `first` and `second`. */
#define COMBINES(kind, type, op, first, second, result)                                                      \
    do {                                                                                                     \
        kind mine = rank ? (kind)(second) : (kind)(first), found;                                            \
        EXPECT(tiercoll_type_size(TIERCOLL_##type) == sizeof mine);                                          \
        OK(tiercoll_allreduce(pair, &mine, &found, 1, TIERCOLL_##type, TIERCOLL_##op));                      \
        EXPECT(found == (kind)(result));                                                                     \
    } while (0)

#define LOCATES(value_kind, index_kind, type)                                                                \
    do {                                                                                                     \
        struct {                                                                                             \
            value_kind value;                                                                                \
            index_kind index;                                                                                \
        } mine[2] = {{-2 - rank, 7 + rank}, {5, -1 - rank}}, least[2], most[2];                              \
        EXPECT(tiercoll_type_size(TIERCOLL_##type) == sizeof *mine);                                         \
        OK(tiercoll_allreduce(pair, mine, least, 2, TIERCOLL_##type, TIERCOLL_MIN_LOC));                     \
        OK(tiercoll_allreduce(pair, mine, most, 2, TIERCOLL_##type, TIERCOLL_MAX_LOC));                      \
        EXPECT(least[0].value == -3 && least[0].index == 8 && most[0].index == 7 && most[1].index == -2);    \
    } while (0)

enum { LARGE = 5003 };

static void add_bytes(const void *left, void *right, size_t count, void *context) {
    for (size_t i = 0; i < count * *(size_t *)context; i++) ((char *)right)[i] += ((char *)left)[i];
}

void types(void) {
    tiercoll_team *pair;
    OK(tiercoll_team_split_strided(world, 0, 1, 2, &pair));
    if (!pair) return;
    COMBINES(int8_t, INT8, MIN, -2, 1, -2);
    COMBINES(int16_t, INT16, MIN, -2, 1, -2);
    COMBINES(int32_t, INT32, MIN, -2, 1, -2);
    COMBINES(int64_t, INT64, MIN, -2, 1, -2);
    COMBINES(__int128, INT128, MIN, -2, 1, -2);
    COMBINES(uint8_t, UINT8, MAX, -2, 1, -2);
    COMBINES(uint16_t, UINT16, MAX, -2, 1, -2);
    COMBINES(uint32_t, UINT32, MAX, -2, 1, -2);
    COMBINES(uint64_t, UINT64, MAX, -2, 1, -2);
    COMBINES(unsigned __int128, UINT128, MAX, -2, 1, -2);
    COMBINES(bool, BOOL, LOGICAL_XOR, true, true, false);
    COMBINES(int32_t, INT32, LOGICAL_AND, 0, 6, 0);
    COMBINES(int32_t, INT32, LOGICAL_OR, 3, 6, 1);
    COMBINES(int32_t, INT32, BIT_AND, 3, 6, 2);
    COMBINES(int32_t, INT32, BIT_OR, 3, 6, 7);
    COMBINES(int32_t, INT32, BIT_XOR, 3, 6, 5);
    /* 1 + 2 = 3, by their bits. */
    COMBINES(uint16_t, FLOAT16, SUM, 0x3c00, 0x4000, 0x4200);
    COMBINES(uint16_t, BFLOAT16, SUM, 0x3f80, 0x4000, 0x4040);
    COMBINES(float, FLOAT, PRODUCT, 1.5, -3, -4.5);
    COMBINES(double, DOUBLE, PRODUCT, 1.5, -3, -4.5);
    COMBINES(float complex, FLOAT_COMPLEX, PRODUCT, 1 + 2 * I, 3 + 4 * I, -5 + 10 * I);
    COMBINES(double complex, DOUBLE_COMPLEX, PRODUCT, 1 + 2 * I, 3 + 4 * I, -5 + 10 * I);
    LOCATES(float, int32_t, FLOAT_INDEX);
    LOCATES(double, int32_t, DOUBLE_INDEX);
    LOCATES(int16_t, int32_t, INT16_INDEX);
    LOCATES(int32_t, int32_t, INT32_INDEX);
    LOCATES(int64_t, int32_t, INT64_INDEX);
    LOCATES(float, float, FLOAT_PAIR);
    LOCATES(double, double, DOUBLE_PAIR);

    /* Elements of odd sizes, and a send buffer that is the receive buffer. */
    for (size_t size = 1; size <= LARGE; size += LARGE - 1) {
        static char data[3 * LARGE], sums[3 * LARGE];
        tiercoll_op op;
        memset(data, 1 + rank, sizeof data), memset(sums, 3, sizeof sums);
        OK(tiercoll_op_create(add_bytes, &size, tiercoll_bytes(size), 1, &op));
        OK(tiercoll_allreduce(pair, data, data, sizeof data / size, tiercoll_bytes(size), op));
        EXPECT(!memcmp(data, sums, sizeof data));
        OK(tiercoll_op_free(&op));
    }
    OK(tiercoll_team_free(&pair));
}
