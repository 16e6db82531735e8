/* Runs checks of the C interface on ranks that it forks: checks NODES SCENARIO...
 * NODES has a letter for each rank that names its node, or `-` for a rank that never joins. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "job.h"

tiercoll_team *world;
int rank, ranks;

static const struct {
    const char *name;
    void (*run)(void);
} scenarios[] = {{"differential", differential}, {"types", types},   {"wrong_arguments", wrong_arguments},
                 {"teams", teams},               {"forked", forked}, {"killed", killed}};

static void run_rank(const char *id, const char *nodes, char **names) {
    alarm(100);
    setenv("TIERCOLL_HOST_ID", (char[]){nodes[rank], 0}, 1);
    if (tiercoll_join(id, rank, ranks, &world)) {
        EXPECT(!world);
        printf("not joined: %s\n", tiercoll_last_error());
        exit(0);
    }
    EXPECT(tiercoll_team_rank(world) == rank && tiercoll_team_ranks(world) == ranks);
    for (; *names; names++)
        for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
            if (!strcmp(*names, scenarios[i].name)) {
                scenarios[i].run();
                if (!rank) printf("passed %s\n", *names);
            }
    OK(tiercoll_team_free(&world));
    exit(0);
}

int main(int argc, char **argv) {
    char id[TIERCOLL_UNIQUE_ID_SIZE];
    int ids[2], status, failed = 0;
    EXPECT(argc > 1 && !pipe(ids));
    ranks = strlen(argv[1]);
    /* The ranks are forked before the id's maker has threads. */
    for (rank = 0; rank < ranks; rank++)
        if (argv[1][rank] != '-' && !fork()) {
            close(ids[1]);
            EXPECT(read(ids[0], id, sizeof id) == sizeof id);
            run_rank(id, argv[1], argv + 2);
        }
    OK(tiercoll_unique_id(id, sizeof id));
    for (int i = 0; i < ranks; i++) EXPECT(write(ids[1], id, sizeof id) == sizeof id);
    while (wait(&status) > 0) failed |= status && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    return failed;
}
