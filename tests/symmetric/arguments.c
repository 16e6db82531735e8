/* Each one-sided function of the C library on two ranks, with right and with wrong arguments. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tiercoll.h>

static void expect(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "%s: %s\n", what, tiercoll_last_error());
    exit(1);
}

#define WORKS(call) expect((call) == TIERCOLL_SUCCESS, #call)
#define FAILS(status, call, words) expect((call) == status && strstr(tiercoll_last_error(), words), #call)
#define INVALID(call, words) FAILS(TIERCOLL_INVALID, call, words)

int main(void) {
    tiercoll_team *world;
    tiercoll_symmetric *window, *buffer;
    WORKS(tiercoll_init(&world));
    int peer = 1 - tiercoll_team_rank(world);
    FAILS(TIERCOLL_FAILED, tiercoll_allocate_window(world, 8 + peer, &window), "allocations differ");
    expect(!window && !tiercoll_symmetric_base(window), "a failed allocation is null");
    WORKS(tiercoll_allocate_window(world, 32, &window));
    WORKS(tiercoll_allocate_buffer(world, 8, &buffer));

    const tiercoll_type word = TIERCOLL_UINT64;
    const tiercoll_update set = TIERCOLL_SIGNAL_SET;
    uint64_t *signal = tiercoll_symmetric_base(window), *data = signal + 1, mine[] = {7, 8, 9}, back[3], seen;
    INVALID(tiercoll_put(NULL, data, mine, 1, word, peer), "`window` is null");
    INVALID(tiercoll_put(window, mine, data, 1, word, peer), "`to` does not point into");
    INVALID(tiercoll_put(window, data, NULL, 1, word, peer), "`from` is null");
    INVALID(tiercoll_put(window, data, mine, 4, word, peer), "32 bytes at offset 8 are not within");
    INVALID(tiercoll_get(window, back, data, SIZE_MAX / 8 + 2, word, peer), "not within");
    INVALID(tiercoll_get(window, back, data, 1, word, -1), "`rank` is -1");
    INVALID(tiercoll_get(buffer, back, tiercoll_symmetric_base(buffer), 1, word, peer), "takes no puts");
    INVALID(tiercoll_signal(window, signal + 4, 1, set, peer), "not that of a signal");
    INVALID(tiercoll_signal(window, signal, set, 1, peer), "neither");
    INVALID(tiercoll_signal(window, signal, 1, set, 2), "no rank 2");
    INVALID(tiercoll_signal_wait_until(window, signal, set, 0, peer, NULL), "not one of the comparisons");

    WORKS(tiercoll_put(window, data, mine, 2, word, peer));
    WORKS(tiercoll_fence(window));
    WORKS(tiercoll_put_signal(window, data + 2, mine + 2, 1, word, signal, 2, set, peer));
    WORKS(tiercoll_fence(window));
    WORKS(tiercoll_signal(window, signal, 3, TIERCOLL_SIGNAL_ADD, peer));
    const struct {
        tiercoll_comparison comparison;
        uint64_t value;
    } waits[] = {{TIERCOLL_CMP_GT, 2}, {TIERCOLL_CMP_EQ, 5}, {TIERCOLL_CMP_NE, 4}, {TIERCOLL_CMP_NE, 6},
                 {TIERCOLL_CMP_GE, 5}, {TIERCOLL_CMP_GE, 4}, {TIERCOLL_CMP_LT, 6}, {TIERCOLL_CMP_LE, 5},
                 {TIERCOLL_CMP_LE, 6}};
    for (size_t i = 0; i < sizeof waits / sizeof *waits; i++) {
        WORKS(tiercoll_signal_wait_until(window, signal, waits[i].comparison, waits[i].value, peer, &seen));
        expect(seen == 5 && !memcmp(data, mine, sizeof mine), "the data came before the signal");
    }
    WORKS(tiercoll_quiet(window));
    WORKS(tiercoll_get(window, back, data, 3, word, peer));
    WORKS(tiercoll_signal_fetch(window, signal, &seen));
    expect(seen == 5 && !memcmp(back, mine, sizeof mine), "a get finds what was put");

    WORKS(tiercoll_barrier(world));
    WORKS(tiercoll_team_free(&world));
    WORKS(tiercoll_symmetric_free(&window));
    WORKS(tiercoll_symmetric_free(&window));
    WORKS(tiercoll_symmetric_free(&buffer));
    return puts("passed") < 0;
}
