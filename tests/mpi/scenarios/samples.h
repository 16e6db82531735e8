/* Buffers of random nested datatypes, for comparing tiercoll's packing with the host's. */
#pragma once
#include "harness.h"

/* `count` elements of `type`, at the address `memory + origin` and within the `span` bytes of `memory`.
 * `packed` has the `size` bytes that MPI_Pack makes of them. Elements may overlap. */
typedef struct {
    MPI_Datatype type;
    int count, size;
    MPI_Aint span, origin;
    uint8_t *memory, *packed;
} Sample;

/* The same seed gives the same type, count and contents. */
Sample draw_sample(uint64_t seed);

/* Frees the memory, and the type unless that is done. */
void free_sample(Sample *sample);
