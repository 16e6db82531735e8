/* Teams: the rows and columns of a grid at work at once, and a team of each node's first rank. */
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
    tiercoll_team *world, *row, *column, *node, *leaders;
    check(tiercoll_init(&world));
    int32_t rank = tiercoll_team_rank(world), across, down;

    tiercoll_request *request;
    check(tiercoll_team_split_2d(world, 2, &row, &column));
    check(tiercoll_iallreduce(row, &rank, &across, 1, TIERCOLL_INT32, TIERCOLL_SUM, &request));
    check(tiercoll_allreduce(column, &rank, &down, 1, TIERCOLL_INT32, TIERCOLL_SUM));
    check(tiercoll_wait(&request));

    check(tiercoll_team_split_shared(world, &node));
    check(tiercoll_team_split(world, tiercoll_team_rank(node) == 0 ? 0 : TIERCOLL_NONE, 0, &leaders));

    if (rank == 0) {
        int last = tiercoll_team_translate(column, tiercoll_team_ranks(column) - 1, world);
        printf("row %d, column %d down to rank %d, nodes %d\n", across, down, last, tiercoll_team_ranks(leaders));
    }
    tiercoll_team *teams[] = {leaders, node, column, row, world};
    for (int i = 0; i < 5; i++) check(tiercoll_team_free(&teams[i]));
}
