/* Times each collective on private and on symmetric buffers by turns, and checks every result.
 *
 * The input is rewritten before each call and the result is read after it, as an application would, and roots
 * rotate. "call" is the time between the barriers around the call, and "step" includes that writing and reading,
 * which pay for whatever a call leaves in another core's cache. Each is the median, in microseconds. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <tiercoll.h>
#include <time.h>

enum { ALLREDUCE, IN_PLACE, BCAST, REDUCE, ALLGATHER, ALLTOALL, REDUCE_SCATTER, GATHER, SCATTER, KINDS };
static const char *names[] = {"allreduce", "in place",       "bcast",  "reduce", "allgather",
                              "alltoall",  "reduce_scatter", "gather", "scatter"};
enum { FEWEST = 7, MOST = 201, LARGEST = 1 << 30 };
static const tiercoll_type TYPE = TIERCOLL_UINT32;
static tiercoll_team *world;
static int me, ranks;

struct buffers {
    uint32_t *send, *receive;
};

static void check(tiercoll_status status) {
    if (status == TIERCOLL_SUCCESS) return;
    fprintf(stderr, "%s\n", tiercoll_last_error());
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static double meet(void) {
    check(tiercoll_barrier(world));
    return now();
}

static int ascending(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

static double median(double *times, int count) {
    qsort(times, count, sizeof *times, ascending);
    return times[count / 2];
}

/* Takes a core of its own, if there are enough. */
static void bind_to_core(void) {
    cpu_set_t allowed, one;
    if (sched_getaffinity(0, sizeof allowed, &allowed) || CPU_COUNT(&allowed) < ranks) return;
    CPU_ZERO(&one);
    for (int cpu = 0, place = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && place++ == me) CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

/* Element i of rank r is i + r + step. */
static void fill(int kind, uint32_t *send, uint32_t count, int step) {
    if ((kind == BCAST || kind == SCATTER) && me != step % ranks) return;
    if (kind == ALLTOALL || kind == REDUCE_SCATTER || kind == SCATTER) count *= ranks;
    for (uint32_t i = 0, first = me + step; i < count; i++) send[i] = first + i;
}

static tiercoll_status call(int kind, struct buffers on, size_t count, int root) {
    switch (kind) {
    case ALLREDUCE: return tiercoll_allreduce(world, on.send, on.receive, count, TYPE, TIERCOLL_SUM);
    case IN_PLACE: return tiercoll_allreduce(world, TIERCOLL_IN_PLACE, on.send, count, TYPE, TIERCOLL_SUM);
    case BCAST: return tiercoll_broadcast(world, on.send, count, TYPE, root);
    case REDUCE: return tiercoll_reduce(world, on.send, on.receive, count, TYPE, TIERCOLL_SUM, root);
    case ALLGATHER: return tiercoll_allgather(world, on.send, on.receive, count, TYPE);
    case ALLTOALL: return tiercoll_alltoall(world, on.send, on.receive, count, TYPE);
    case GATHER: return tiercoll_gather(world, on.send, on.receive, count, TYPE, root);
    case SCATTER: return tiercoll_scatter(world, on.send, on.receive, count, TYPE, root);
    default: return tiercoll_reduce_scatter_block(world, on.send, on.receive, count, TYPE, TIERCOLL_SUM);
    }
}

static int is_series(const uint32_t *values, uint32_t count, uint32_t first, uint32_t stride) {
    uint32_t wrong = 0;
    for (uint32_t i = 0; i < count; i++, first += stride) wrong |= values[i] ^ first;
    return !wrong;
}

static int is_right(int kind, struct buffers on, uint32_t count, int step) {
    int root = step % ranks, right = 1;
    uint32_t first = step + (kind == ALLTOALL || kind == REDUCE_SCATTER || kind == SCATTER ? me * count : 0);
    const uint32_t *result = kind == IN_PLACE || kind == BCAST ? on.send : on.receive;
    if ((kind == REDUCE || kind == GATHER) && me != root) return 1;
    if (kind == BCAST || kind == SCATTER) return is_series(result, count, first + root, 1);
    if (kind != ALLGATHER && kind != ALLTOALL && kind != GATHER)
        return is_series(result, count, ranks * first + ranks * (ranks - 1) / 2, ranks);
    for (int rank = 0; rank < ranks; rank++) right &= is_series(result + rank * count, count, first + rank, 1);
    return right;
}

/* Each kind of memory has three turns, so that both see the same machine. */
static void cell(int kind, size_t bytes, const struct buffers memories[2]) {
    static double calls[2][3 * MOST], steps[2][3 * MOST];
    size_t fitting = (16 << 20) / bytes;
    int count = bytes / 4, each = fitting < FEWEST ? FEWEST : fitting > MOST ? MOST : fitting;
    for (int turn = 0; turn < 6; turn++) {
        for (int step = 0, memory = turn % 2; step < each + 2; step++) {
            double start = meet();
            fill(kind, memories[memory].send, count, step);
            double before = meet();
            check(call(kind, memories[memory], count, step % ranks));
            double after = meet();
            if (!is_right(kind, memories[memory], count, step)) {
                fprintf(stderr, "%s of %zu bytes is wrong on rank %d\n", names[kind], bytes, me);
                exit(1);
            }
            double end = meet();
            if (step < 2) continue;
            calls[memory][turn / 2 * each + step - 2] = after - before;
            steps[memory][turn / 2 * each + step - 2] = end - start;
        }
    }
    if (me) return;
    printf("%-14s %9zu", names[kind], bytes);
    for (int whole = 0; whole < 2; whole++) {
        double private = median((whole ? steps : calls)[0], 3 * each);
        double symmetric = median((whole ? steps : calls)[1], 3 * each);
        printf(" | %12.2f %10.2f %6.2f", private, symmetric, private / symmetric);
    }
    printf("\n");
}

/* Half the time that 8 bytes and a signal take from rank 0 to the last rank and back. */
static void ping_pong(void) {
    enum { TRIPS = 200, SAMPLES = 21 };
    tiercoll_symmetric *window;
    check(tiercoll_allocate_window(world, 16, &window));
    uint64_t *words = tiercoll_symmetric_base(window), trip = 0;
    double times[SAMPLES];
    int partner = ranks - 1 - me, plays = me == 0 || partner == 0;
    for (int sample = 0; sample < SAMPLES; sample++) {
        double start = meet();
        for (int i = 0; plays && i < TRIPS; i++) {
            trip++;
            if (me) check(tiercoll_signal_wait_until(window, words, TIERCOLL_CMP_EQ, trip, partner, NULL));
            check(tiercoll_put_signal(window, words + 1, &trip, 1, TIERCOLL_UINT64, words, trip,
                                      TIERCOLL_SIGNAL_SET, partner));
            if (!me) check(tiercoll_signal_wait_until(window, words, TIERCOLL_CMP_EQ, trip, partner, NULL));
        }
        times[sample] = (now() - start) / (2 * TRIPS);
    }
    if (!me) printf("put_signal of 8 bytes, one way: %.3f\n", median(times, SAMPLES));
    check(tiercoll_symmetric_free(&window));
}

static void all_kinds(const char *size) {
    char *end;
    size_t bytes = strtoul(size, &end, 10), room = bytes * ranks;
    if (*end || bytes < 4 || bytes > LARGEST / (size_t)ranks) {
        fprintf(stderr, "a size is a number of bytes from 4 to %d, not %s\n", LARGEST / ranks, size);
        exit(2);
    }
    tiercoll_symmetric *send, *receive;
    check(tiercoll_allocate_buffer(world, room, &send));
    check(tiercoll_allocate_buffer(world, room, &receive));
    /* Aligned as the symmetric ones are. */
    struct buffers memories[2] = {{valloc(room), valloc(room)},
                                  {tiercoll_symmetric_base(send), tiercoll_symmetric_base(receive)}};
    if (!memories[0].send || !memories[0].receive) abort();
    for (int kind = 0; kind < KINDS; kind++) cell(kind, bytes, memories);
    free(memories[0].send);
    free(memories[0].receive);
    check(tiercoll_symmetric_free(&send));
    check(tiercoll_symmetric_free(&receive));
}

int main(int argc, char **argv) {
    static const char *usual[] = {"32768", "262144", "2097152", "16777216"};
    check(tiercoll_init(&world));
    me = tiercoll_team_rank(world), ranks = tiercoll_team_ranks(world);
    bind_to_core();
    if (!me) printf("%24s | call: private  symmetric   gain | step: private  symmetric   gain\n", "bytes");
    for (int i = 0; i < (argc > 1 ? argc - 1 : 4); i++) all_kinds(argc > 1 ? argv[i + 1] : usual[i]);
    ping_pong();
    return tiercoll_team_free(&world);
}
