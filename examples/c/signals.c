/* Each rank hands its neighbour a block of numbers with a signal, and then all sum theirs in symmetric memory.
 *
 *   cc signals.c $(pkg-config --cflags --libs tiercoll) -o signals && tiercoll run -n 3 ./signals */
#include <stdio.h>
#include <stdlib.h>
#include <tiercoll.h>

enum { LEN = 10000 };

struct shared {
    int32_t inbox[LEN], sums[LEN];
    uint64_t arrived;
};

static void check(tiercoll_status status) {
    if (status == TIERCOLL_SUCCESS) return;
    fprintf(stderr, "%s\n", tiercoll_last_error());
    exit(1);
}

int main(void) {
    tiercoll_team *world;
    tiercoll_symmetric *window;
    check(tiercoll_init(&world));
    check(tiercoll_allocate_window(world, sizeof(struct shared), &window));
    struct shared *shared = tiercoll_symmetric_base(window);
    int rank = tiercoll_team_rank(world), next = (rank + 1) % tiercoll_team_ranks(world);

    static int32_t block[LEN];
    for (int i = 0; i < LEN; i++) block[i] = rank + 1;
    check(tiercoll_put_signal(window, shared->inbox, block, LEN, TIERCOLL_INT32, &shared->arrived, 1,
                              TIERCOLL_SIGNAL_SET, next));
    check(tiercoll_signal_wait_until(window, &shared->arrived, TIERCOLL_CMP_EQ, 1, TIERCOLL_NONE, NULL));

    check(tiercoll_allreduce(world, shared->inbox, shared->sums, LEN, TIERCOLL_INT32, TIERCOLL_SUM));
    printf("rank %d received %d, and the sum is %d\n", rank, shared->inbox[LEN - 1], shared->sums[LEN - 1]);
    check(tiercoll_symmetric_free(&window));
    return tiercoll_team_free(&world);
}
