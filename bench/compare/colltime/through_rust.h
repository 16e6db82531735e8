/* Makes a cell's calls through tiercoll's Rust API, in through_rust.rs. It takes doubles, in separate
 * buffers. */
typedef struct Caller Caller;
Caller *caller_open(int rank, int ranks, int (*allgather)(const void *, void *, size_t, void *));
void caller_prepare(Caller *, const char *collective, const char *mode, void *send, void *receive,
                    const int *sent, const int *received);
void caller_call(Caller *, int root);
void caller_barrier(Caller *);
void caller_finish(Caller *);
void caller_close(Caller *);

static Caller *caller;

static void interface_open(void) { caller = caller_open(me, ranks, allgather); }

static int interface_prepare(const Cell *cell) {
    if (!is_plain(cell)) return 0;
    caller_prepare(caller, kind_names[cell->kind], mode_names[cell->mode], cell->send, cell->receive,
                   cell->out.counts, cell->in.counts);
    return 1;
}

#define interface_call(cell, root) caller_call(caller, root)
#define interface_barrier() caller_barrier(caller)
#define interface_finish(cell) caller_finish(caller)
#define interface_close() caller_close(caller)
