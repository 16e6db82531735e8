/* What the checks of the C interface share. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tiercoll.h>

enum { MOST_RANKS = 8 };

#define EXPECT(condition)                                                                                    \
    ((condition) ? (void)0                                                                                   \
                 : (fprintf(stderr, "%s:%d: not %s; the last error is \"%s\"\n", __FILE__, __LINE__,         \
                            #condition, tiercoll_last_error()),                                              \
                    exit(1)))
#define OK(call) EXPECT((call) == TIERCOLL_SUCCESS)
#define INVALID(call, words) EXPECT((call) == TIERCOLL_INVALID && strstr(tiercoll_last_error(), words))
#define FAILED(call, words) EXPECT((call) == TIERCOLL_FAILED && strstr(tiercoll_last_error(), words))

extern tiercoll_team *world;
extern int rank, ranks;

void differential(void), types(void), wrong_arguments(void), teams(void), forked(void), killed(void);
