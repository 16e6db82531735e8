/* Ranks that die by SIGKILL from a timer of their own. */
#include "harness.h"
#include <signal.h>
#include <time.h>

static void sum_until_killed(long microseconds) {
    int *buffer = allocate(4 * MIB);
    timer_t timer;
    EXPECT(!timer_create(CLOCK_MONOTONIC,
                         &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL}, &timer),
           "no timer");
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000 * microseconds}, NULL);
    for (;;) MPI_Allreduce(MPI_IN_PLACE, buffer, MIB, MPI_INT, MPI_BXOR, WORLD);
}

SCENARIO(during_set_up) {
    meet_outside_mpi();
    sum_until_killed(100 + 400 * rank);
}

SCENARIO(inside_a_collective) {
    expect_sum_of_ranks(WORLD);
    measured("segment_bytes", segment_bytes());
    meet_outside_mpi();
    sum_until_killed(100000);
}
