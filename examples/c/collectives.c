/* Blocking collectives: equal and unequal blocks, a value with its place, and an operation of the program's own. */
#include <stdio.h>
#include <stdlib.h>
#include <tiercoll.h>

static void check(tiercoll_status status) {
    if (status != TIERCOLL_SUCCESS) {
        fprintf(stderr, "%s\n", tiercoll_last_error());
        exit(1);
    }
}

/* A number, and the power of ten above it. */
typedef struct {
    uint64_t digits, above;
} number;

/* Joins numbers digit by digit, which does not commute. */
static void join(const void *left, void *right, size_t count, void *context) {
    const number *first = left;
    number *second = right;
    for (size_t i = 0; i < count; i++) {
        second[i].digits += first[i].digits * second[i].above;
        second[i].above *= first[i].above;
    }
    (void)context;
}

int main(void) {
    tiercoll_team *world;
    check(tiercoll_init(&world));
    int rank = tiercoll_team_rank(world), ranks = tiercoll_team_ranks(world);

    double scale = rank == 0 ? 2.5 : 0;
    check(tiercoll_broadcast(world, &scale, 1, TIERCOLL_DOUBLE, 0));

    struct {
        double value;
        int32_t index;
    } highest = {scale * rank, rank};
    check(tiercoll_allreduce(world, TIERCOLL_IN_PLACE, &highest, 1, TIERCOLL_DOUBLE_INDEX, TIERCOLL_MAX_LOC));

    /* The even ranks give one letter and the odd ones two, so all must first learn the counts. */
    char mine[] = {'a' + rank % 26, 'A' + rank % 26}, *all = calloc(2 * ranks + 1, 1);
    size_t count = 1 + rank % 2, *counts = calloc(ranks, sizeof *counts);
    check(tiercoll_allgather(world, &count, counts, 1, tiercoll_bytes(sizeof count)));
    check(tiercoll_allgatherv(world, mine, count, all, counts, NULL, TIERCOLL_UINT8));

    tiercoll_op op;
    number digit = {rank % 9 + 1, 10}, joined;
    check(tiercoll_op_create(join, NULL, tiercoll_bytes(sizeof digit), 0, &op));
    check(tiercoll_reduce(world, &digit, &joined, 1, tiercoll_bytes(sizeof digit), op, 0));
    check(tiercoll_op_free(&op));

    if (rank == 0)
        printf("highest %g on rank %d, gathered %s, joined %llu\n", highest.value, highest.index, all,
               (unsigned long long)joined.digits);
    free(all);
    free(counts);
    check(tiercoll_team_free(&world));
}
