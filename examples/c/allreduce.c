/* Sums a number over the ranks of a job, under any launcher: mpirun, mpiexec, srun or tiercoll with-id.
 *
 *   cc allreduce.c $(pkg-config --cflags --libs tiercoll) -o allreduce */
#include <stdio.h>
#include <tiercoll.h>

int main(void) {
    tiercoll_team *world;
    if (tiercoll_init(&world)) {
        fprintf(stderr, "%s\n", tiercoll_last_error());
        return 1;
    }
    int32_t rank = tiercoll_team_rank(world), mine = rank + 1, sum;
    if (tiercoll_allreduce(world, &mine, &sum, 1, TIERCOLL_INT32, TIERCOLL_SUM)) {
        fprintf(stderr, "%s\n", tiercoll_last_error());
        return 1;
    }
    printf("rank %d of %d: the sum is %d\n", rank, tiercoll_team_ranks(world), sum);
    return tiercoll_team_free(&world);
}
