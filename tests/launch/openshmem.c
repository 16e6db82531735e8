// OpenSHMEM's collectives, on all PEs and on the even ones, with their results checked.
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 5000, ROUNDS = 20 };
static long reduce_sync[SHMEM_REDUCE_SYNC_SIZE], bcast_sync[SHMEM_BCAST_SYNC_SIZE];
static long collect_sync[SHMEM_COLLECT_SYNC_SIZE], barrier_sync[SHMEM_BARRIER_SYNC_SIZE];
static long work[COUNT], flag;

static void check(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "PE %d: wrong %s\n", shmem_my_pe(), what);
    shmem_global_exit(1);
}

// One of each on the `size` PEs that are 2^stride apart.
static void collectives(long *from, long *to, long round, int stride, int size) {
    long me = shmem_my_pe() >> stride;
    for (long i = 0; i < COUNT; i++) from[i] = round + i + me;

    shmem_barrier(0, stride, size, barrier_sync);
    shmem_long_sum_to_all(to, from, COUNT, 0, stride, size, work, reduce_sync);
    for (long i = 0; i < COUNT; i++) check(to[i] == size * (round + i) + size * (size - 1) / 2, "sum");

    shmem_barrier(0, stride, size, barrier_sync);
    shmem_broadcast64(to, from, COUNT, 1, 0, stride, size, bcast_sync);
    for (long i = 0; i < COUNT && me != 1; i++) check(to[i] == round + i + 1, "broadcast");

    shmem_barrier(0, stride, size, barrier_sync);
    shmem_fcollect64(to, from, 2, 0, stride, size, collect_sync);
    for (long i = 0; i < 2 * size; i++) check(to[i] == round + i % 2 + i / 2, "fcollect");

    shmem_barrier(0, stride, size, barrier_sync);
    shmem_collect64(to, from, me + 1, 0, stride, size, collect_sync);
    for (long pe = 0, *next = to; pe < size; pe++)
        for (long i = 0; i <= pe; i++) check(*next++ == round + i + pe, "collect");
}

int main(void) {
    long *syncs[] = {reduce_sync, bcast_sync, collect_sync, barrier_sync};
    int sizes[] = {SHMEM_REDUCE_SYNC_SIZE, SHMEM_BCAST_SYNC_SIZE, SHMEM_COLLECT_SYNC_SIZE, SHMEM_BARRIER_SYNC_SIZE};
    for (int array = 0; array < 4; array++)
        for (int i = 0; i < sizes[array]; i++) syncs[array][i] = SHMEM_SYNC_VALUE;
    shmem_init();
    int me = shmem_my_pe(), pes = shmem_n_pes();
    long *from = shmem_malloc(COUNT * sizeof(long)), *to = shmem_malloc(COUNT * sizeof(long));

    for (long round = 1; round <= ROUNDS; round++) {
        if (me % 2 == 0) collectives(from, to, round, 1, pes / 2);
        // A barrier completes the puts before it, so it must keep OpenSHMEM's own transport going.
        shmem_long_p(&flag, round, (me + 1) % pes);
        shmem_barrier_all();
        check(flag == round, "put before a barrier");
        collectives(from, to, round, 0, pes);
    }
    shmem_finalize();
    return 0;
}
