/* Wrong arguments, forked children and ranks that die. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "job.h"

#define I32 TIERCOLL_INT32
#define SUM TIERCOLL_SUM

/* All three forms refuse the call alike, and leave no request. */
#define REFUSED(words, name, ...)                                                                            \
    do {                                                                                                     \
        tiercoll_request *request = (void *)&rank;                                                           \
        INVALID(tiercoll_##name(__VA_ARGS__), words);                                                        \
        INVALID(tiercoll_i##name(__VA_ARGS__, &request), words);                                             \
        INVALID(tiercoll_##name##_init(__VA_ARGS__, &request), words);                                       \
        EXPECT(!request);                                                                                    \
    } while (0)

static void keep_right(const void *left, void *right, size_t count, void *context) {
    (void)left, (void)right, (void)count, (void)context;
}

static int fail_with_7(const void *mine, void *all, size_t size, void *context) {
    return (void)mine, (void)all, (void)size, (void)context, 7;
}

static void wrong_collectives(void) {
    int32_t a[4 * MOST_RANKS], b[4 * MOST_RANKS];
    size_t ones[MOST_RANKS] = {1, 1, 1, 1, 1, 1, 1, 1}, zeros[MOST_RANKS] = {0}, huge[MOST_RANKS] = {1, -1};
    tiercoll_type bad[MOST_RANKS] = {0}, good[MOST_RANKS] = {I32, I32, I32, I32, I32, I32, I32, I32};
    REFUSED("`team` is null", barrier, NULL);
    REFUSED("send buffer is null", allreduce, world, NULL, b, 1, I32, SUM);
    REFUSED("receive buffer is null", allgather, world, a, NULL, 1, I32);
    REFUSED("TIERCOLL_IN_PLACE cannot be the receive buffer", allreduce, world, a, TIERCOLL_IN_PLACE, 1, I32, SUM);
    REFUSED("TIERCOLL_IN_PLACE cannot be the send buffer", scatter, world, TIERCOLL_IN_PLACE, b, 1, I32, 0);
    REFUSED("TIERCOLL_IN_PLACE cannot be its buffer", broadcast, world, TIERCOLL_IN_PLACE, 1, I32, 0);
    REFUSED("201 is not a tiercoll_type", allreduce, world, a, b, 1, SUM, I32);
    REFUSED("size that is not from 1", broadcast, world, a, 1, tiercoll_bytes((size_t)1 << 32 | 4), 0);
    REFUSED("103 is not a tiercoll_op", scan, world, a, b, 1, I32, I32);
    REFUSED("bit_or is not defined on f32", allreduce, world, a, b, 1, TIERCOLL_FLOAT, TIERCOLL_BIT_OR);
    REFUSED("sum is not defined on a type from", allreduce, world, a, b, 1, tiercoll_bytes(4), SUM);
    REFUSED("`root` is -1", broadcast, world, a, 1, I32, -1);
    REFUSED("the root is 99", reduce, world, a, b, 1, I32, SUM, 99);
    REFUSED("overflow", allreduce, world, a, b, -1, I32, SUM);
    REFUSED("overflow", allreduce, world, a, b, (size_t)1 << 62, I32, SUM);
    REFUSED("overflow", alltoall, world, a, b, (size_t)1 << 63, TIERCOLL_UINT8);
    REFUSED("overflow", allgatherv, world, a, 1, b, huge, NULL, I32);
    REFUSED("overflow", allgatherv, world, a, 1, b, ones, huge, I32);
    REFUSED("overflow", alltoallw, world, a, huge, NULL, good, b, ones, NULL, good);
    REFUSED("`counts` is null", reduce_scatter, world, a, b, NULL, I32, SUM);
    REFUSED("`types` is null", alltoallw, world, a, ones, NULL, NULL, b, ones, NULL, good);
    REFUSED("0 is not a tiercoll_type", alltoallw, world, a, ones, NULL, good, b, ones, NULL, bad);
    REFUSED("length of 2 in the send buffer, but of 1", gatherv, world, a, 2, b, ones, NULL, I32, rank);
    REFUSED("two blocks of the receive buffer overlap", allgatherv, world, a, 1, b, ones, zeros, I32);
    REFUSED("overlap, but not as", allreduce, world, a, a + 1, 2, I32, SUM);
    REFUSED("overlap, but not as", allgather, world, a, a, 1, I32);
    REFUSED("overlap, but not as", alltoallv, world, a, ones, NULL, a + 1, ones, NULL, I32);
    INVALID(tiercoll_ibarrier(world, NULL), "`request` is null");

    tiercoll_op op, freed;
    INVALID(tiercoll_op_create(NULL, NULL, I32, 1, &op), "`function` is null");
    OK(tiercoll_op_create(keep_right, NULL, I32, 1, &op));
    REFUSED("created for another type", allreduce, world, a, b, 1, TIERCOLL_FLOAT, op);
    freed = op;
    OK(tiercoll_op_free(&op));
    REFUSED("has been freed", allreduce, world, a, b, 1, I32, freed);
    INVALID(tiercoll_op_free(&freed), "has been freed");
}

static void wrong_handles(void) {
    tiercoll_team *team;
    char id[TIERCOLL_UNIQUE_ID_SIZE];
    INVALID(tiercoll_init(NULL), "`world` is null");
    INVALID(tiercoll_unique_id(id, 8), "needs 128 bytes");
    INVALID(tiercoll_join(NULL, 0, 1, &team), "`id` is null");
    INVALID(tiercoll_join("xyz", 0, 1, &team), "not a unique id");
    INVALID(tiercoll_join_by_allgather(fail_with_7, NULL, 2, 2, &team), "there is no rank 2 of 2");
    FAILED(tiercoll_join_by_allgather(fail_with_7, NULL, 0, 2, &team), "it returned 7");
    INVALID(tiercoll_team_dup(world, NULL), "`made` is null");
    INVALID(tiercoll_team_split(world, -2, 0, &team), "`color` is -2");
    INVALID(tiercoll_team_split_strided(world, 0, 1, ranks + 1, &team), "do not name different ranks");
    INVALID(tiercoll_team_split_2d(world, 0, &team, &team), "width of at least 1");
    INVALID(tiercoll_team_free(NULL), "`team` is null");
    INVALID(tiercoll_wait(NULL), "`request` is null");
    INVALID(tiercoll_start(NULL), "`request` is null");
    EXPECT(!team && tiercoll_team_rank(NULL) == TIERCOLL_NONE && !tiercoll_type_size(0));
}

void wrong_arguments(void) {
    /* Only one rank errs, so anything that it sent would upset the others. */
    if (rank == 1) wrong_collectives(), wrong_handles();

    /* These cannot end, since the other ranks wait at the world's barrier. */
    tiercoll_team *team;
    tiercoll_request *once = NULL, *again;
    OK(tiercoll_team_dup(world, &team));
    OK(tiercoll_barrier_init(world, &again));
    OK(tiercoll_barrier(world));
    if (rank == 0) {
        OK(tiercoll_start(again));
        INVALID(tiercoll_start(again), "still under way");
        INVALID(tiercoll_request_free(&again), "under way");
        OK(tiercoll_ibarrier(team, &once));
        INVALID(tiercoll_start(once), "only a persistent request");
        OK(tiercoll_team_abort(team, "no input"));
        FAILED(tiercoll_wait(&once), "rank 0 aborted: no input");
    }
    OK(tiercoll_barrier(world));
    if (rank != 0) OK(tiercoll_start(again));
    OK(tiercoll_wait(&again));
    OK(tiercoll_request_free(&again));
    OK(tiercoll_team_free(&team));
    EXPECT(!once && !again);
}

/* A child gets errors, and freeing its copies leaves the parent's call and job alone. */
void forked(void) {
    int32_t sum = 1, status;
    tiercoll_team *team;
    tiercoll_request *request;
    OK(tiercoll_team_dup(world, &team));
    if (rank != 0) OK(tiercoll_barrier(world));
    OK(tiercoll_iallreduce(team, TIERCOLL_IN_PLACE, &sum, 1, I32, SUM, &request));
    if (rank == 0) {
        fflush(stdout);
        if (!fork()) {
            alarm(50);
            FAILED(tiercoll_barrier(world), "forked");
            FAILED(tiercoll_wait(&request), "forked");
            OK(tiercoll_team_free(&team));
            OK(tiercoll_team_free(&world));
            exit(0);
        }
        EXPECT(wait(&status) > 0 && !status);
        OK(tiercoll_barrier(world));
    }
    OK(tiercoll_wait(&request));
    EXPECT(sum == ranks);
    OK(tiercoll_barrier(team));
    OK(tiercoll_team_free(&team));
}

/* Rank 1 dies. The others wait for it in a call of each mode, and in a split. */
void killed(void) {
    tiercoll_team *first, *second, *made;
    tiercoll_request *requests[2];
    OK(tiercoll_team_dup(world, &first));
    OK(tiercoll_team_dup(world, &second));
    OK(tiercoll_barrier_init(world, &requests[0]));
    if (rank == 1) sleep(1), raise(SIGKILL);
    OK(tiercoll_start(requests[0]));
    OK(tiercoll_ibarrier(first, &requests[1]));
    FAILED(tiercoll_barrier(world), "rank 1 ");
    FAILED(tiercoll_wait(&requests[0]), "rank 1 ");
    FAILED(tiercoll_wait(&requests[1]), "rank 1 ");
    FAILED(tiercoll_team_split(second, 0, 0, &made), "rank 1 ");
    OK(tiercoll_request_free(&requests[0]));
    OK(tiercoll_team_free(&first));
    OK(tiercoll_team_free(&second));
}
