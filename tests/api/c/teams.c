/* Splits, rank translation, and a job made by the caller's allgather. */
#include "job.h"

/* Checks that a team has the world's ranks `first`, `first + stride` and so on, and frees it. */
static void has(tiercoll_team *team, int first, int stride, int size) {
    int32_t all[MOST_RANKS];
    EXPECT(tiercoll_team_ranks(team) == size && tiercoll_team_translate(team, size, world) == TIERCOLL_NONE);
    OK(tiercoll_allgather(team, &rank, all, 1, TIERCOLL_INT32));
    for (int i = 0; i < size; i++)
        EXPECT(all[i] == first + i * stride && tiercoll_team_translate(world, all[i], team) == i);
    OK(tiercoll_team_free(&team));
    EXPECT(!team);
}

static int exchange(const void *mine, void *all, size_t size, void *team) {
    return tiercoll_allgather(team, mine, all, size, TIERCOLL_UINT8);
}

void teams(void) {
    tiercoll_team *team, *other;
    OK(tiercoll_team_dup(world, &team));
    has(team, 0, 1, ranks);
    OK(tiercoll_team_split_2d(world, 2, &team, &other));
    has(team, rank / 2 * 2, 1, (rank | 1) < ranks ? 2 : 1);
    has(other, rank % 2, 2, (ranks + 1 - rank % 2) / 2);
    OK(tiercoll_team_split(world, rank ? 5 : TIERCOLL_NONE, -rank, &team));
    rank ? has(team, ranks - 1, -1, ranks - 1) : EXPECT(!team);
    OK(tiercoll_team_split_strided(world, ranks - 1, 1 - ranks, 2, &team));
    rank % (ranks - 1) ? EXPECT(!team) : has(team, ranks - 1, 1 - ranks, 2);

    char node = *getenv("TIERCOLL_HOST_ID"), nodes[MOST_RANKS];
    OK(tiercoll_allgather(world, &node, nodes, 1, TIERCOLL_UINT8));
    OK(tiercoll_team_split_shared(world, &team));
    for (int i = 0; i < ranks; i++)
        EXPECT((tiercoll_team_translate(world, i, team) != TIERCOLL_NONE) == (nodes[i] == node));
    OK(tiercoll_team_free(&team));

    /* Its request outlives the second job's only team. */
    int32_t sum = 1;
    tiercoll_request *request;
    OK(tiercoll_join_by_allgather(exchange, world, rank, ranks, &team));
    EXPECT(tiercoll_team_translate(team, 0, world) == TIERCOLL_NONE);
    OK(tiercoll_iallreduce(team, TIERCOLL_IN_PLACE, &sum, 1, TIERCOLL_INT32, TIERCOLL_SUM, &request));
    OK(tiercoll_team_free(&team));
    OK(tiercoll_wait_all(&request, 1));
    EXPECT(sum == ranks && !request);
}
