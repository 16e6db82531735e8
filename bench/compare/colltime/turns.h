/* Lets several jobs take turns, cell by cell. A virtual machine's speed changes from one second to the next, so
 * only times that were taken together compare. The jobs form a ring of named pipes, and sleep until theirs has a
 * byte for each rank. */
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

static int own_turn = -1, next_turn = -1;

static void open_turns(const char *own, const char *next) {
    if ((own_turn = open(own, O_RDWR)) < 0) fail("cannot open", own);
    if ((next_turn = open(next, O_RDWR)) < 0) fail("cannot open", next);
}

/* Deals the ranks to the cores that they may use, without binding them. They all wake up on their waker's. */
static void spread(void) {
    cpu_set_t allowed, one;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return;
    int core = -1;
    for (int left = me % CPU_COUNT(&allowed); left >= 0; left -= !!CPU_ISSET(core, &allowed)) core++;
    CPU_ZERO(&one);
    CPU_SET(core, &one);
    sched_setaffinity(0, sizeof one, &one);
    MPI_Barrier(MPI_COMM_WORLD);
    sched_setaffinity(0, sizeof allowed, &allowed);
}

static void await_turn(void) {
    if (own_turn < 0) return;
    if (read(own_turn, &(char){0}, 1) != 1) fail("cannot await", "its turn");
    spread();
}

static void pass_turn(void) {
    if (next_turn < 0) return;
    MPI_Barrier(MPI_COMM_WORLD);
    if (!me && dprintf(next_turn, "%*s", ranks, "") != ranks) fail("cannot pass", "its turn");
}

/* No job times a cell while another starts or ends. */
static void skip_turn(void) {
    await_turn();
    pass_turn();
}
