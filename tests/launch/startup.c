// Ways in which a program starts tiercoll: each argument is one step, in order.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <tiercoll.h>
#include <unistd.h>

static void check(int failed, const char *why) {
    if (!failed) return;
    fprintf(stderr, "%s\n", why ? why : tiercoll_last_error());
    exit(1);
}

static int allgather(const void *mine, void *all, size_t size, void *communicator) {
    return MPI_Allgather(mine, size, MPI_BYTE, all, size, MPI_BYTE, *(MPI_Comm *)communicator);
}

static void sum(tiercoll_team *team) {
    int32_t mine = tiercoll_team_rank(team) + 1, ranks = tiercoll_team_ranks(team), total;
    check(tiercoll_allreduce(team, &mine, &total, 1, TIERCOLL_INT32, TIERCOLL_SUM), NULL);
    check(total != ranks * (ranks + 1) / 2, "wrong sum");
}

int main(int count, char **steps) {
    tiercoll_team *team = NULL;
    MPI_Comm world = MPI_COMM_WORLD;
    int rank, ranks;
    for (int step = 1; step < count; step++) {
        if (!strcmp(steps[step], "init")) {
            check(tiercoll_init(&team), NULL);
            sum(team);
        } else if (!strcmp(steps[step], "allgather")) {
            MPI_Comm_rank(world, &rank);
            MPI_Comm_size(world, &ranks);
            check(tiercoll_join_by_allgather(allgather, &world, rank, ranks, &team), NULL);
            sum(team);
        } else if (!strcmp(steps[step], "free")) {
            sum(team);
            check(tiercoll_team_free(&team), NULL);
        } else if (!strcmp(steps[step], "MPI_Init")) {
            MPI_Init(NULL, NULL);
        } else if (!strcmp(steps[step], "MPI_Finalize")) {
            MPI_Barrier(world);
            MPI_Finalize();
#if MPI_VERSION >= 4
        } else if (!strcmp(steps[step], "session")) {
            MPI_Session session;
            MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
            MPI_Session_finalize(&session);
#endif
        } else if (!strcmp(steps[step], "lag")) {
            usleep(tiercoll_team_rank(team) == 1 ? 200000 : 0);
        } else if (!strcmp(steps[step], "fork")) {
            pid_t child = fork();
            if (child == 0) exit(0);
            waitpid(child, NULL, 0);
        } else {
            check(1, "no such step");
        }
    }
    return 0;
}
