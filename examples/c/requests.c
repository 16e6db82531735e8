/* Calls that do not block: once, and again and again. */
#include <stdio.h>
#include <stdlib.h>
#include <tiercoll.h>

static void check(tiercoll_status status) {
    if (status != TIERCOLL_SUCCESS) {
        fprintf(stderr, "%s\n", tiercoll_last_error());
        exit(1);
    }
}

int main(void) {
    tiercoll_team *world;
    check(tiercoll_init(&world));
    int32_t rank = tiercoll_team_rank(world), sum, least, most, power = 1;

    tiercoll_request *requests[2];
    check(tiercoll_iallreduce(world, &rank, &sum, 1, TIERCOLL_INT32, TIERCOLL_SUM, &requests[0]));
    for (int ended = 0; !ended; check(tiercoll_test(&requests[0], &ended))) {
        /* Other work goes here. */
    }

    check(tiercoll_iallreduce(world, &rank, &least, 1, TIERCOLL_INT32, TIERCOLL_MIN, &requests[0]));
    check(tiercoll_iallreduce(world, &rank, &most, 1, TIERCOLL_INT32, TIERCOLL_MAX, &requests[1]));
    check(tiercoll_wait_all(requests, 2));

    /* A persistent call is checked and planned once. */
    tiercoll_request *repeated;
    check(tiercoll_allreduce_init(world, TIERCOLL_IN_PLACE, &power, 1, TIERCOLL_INT32, TIERCOLL_SUM, &repeated));
    for (int step = 0; step < 4; step++) {
        check(tiercoll_start(repeated));
        check(tiercoll_wait(&repeated));
    }
    check(tiercoll_request_free(&repeated));

    if (rank == 0) printf("sum %d, least %d, most %d, power %d\n", sum, least, most, power);
    check(tiercoll_team_free(&world));
}
