/* Random datatypes: every constructor, with negative strides, empty blocks, overlaps and moved bounds. */
#include "samples.h"

/* MANY blocks are more than tiercoll packs by itself. */
enum { DEEPEST = 4, FEW = 4, MANY = 1100, MOST_SPAN = 128 * KIB, GUARD = 64 };

static uint64_t state;

static int between(int least, int most) { return least + (state = mix(state, 0)) % (most - least + 1); }

static MPI_Aint extent_of(MPI_Datatype type) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    return extent;
}

static MPI_Datatype draw_basic(void) {
    MPI_Datatype type, basics[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_SHORT_INT, MPI_DOUBLE_INT};
    if (between(0, 2)) MPI_Type_dup(basics[between(0, LENGTH(basics) - 1)], &type);
    else MPI_Type_contiguous(between(1, 80), MPI_CHAR, &type);
    return type;
}

static MPI_Datatype draw_array(MPI_Datatype inner, bool distributed) {
    MPI_Datatype type;
    int dimensions = between(1, 5), order = between(0, 1) ? MPI_ORDER_C : MPI_ORDER_FORTRAN, processes = 1;
    int sizes[5], counts[5], starts[5], ways[5], blocks[5], grid[5];
    for (int i = 0; i < dimensions; i++) {
        sizes[i] = between(2, FEW), counts[i] = between(1, sizes[i]);
        starts[i] = between(0, sizes[i] - counts[i]);
        ways[i] = between(0, 1) ? MPI_DISTRIBUTE_BLOCK : MPI_DISTRIBUTE_CYCLIC;
        blocks[i] = MPI_DISTRIBUTE_DFLT_DARG, processes *= grid[i] = between(1, 2);
    }
    if (distributed) {
        int process = between(0, processes - 1);
        MPI_Type_create_darray(processes, process, dimensions, sizes, ways, blocks, grid, order, inner,
                               &type);
        return type;
    }
#if MPI_VERSION >= 4
    if (between(0, 1)) {
        MPI_Count wide[3][5];
        for (int i = 0; i < dimensions; i++)
            wide[0][i] = sizes[i], wide[1][i] = counts[i], wide[2][i] = starts[i];
        MPI_Type_create_subarray_c(dimensions, wide[0], wide[1], wide[2], order, inner, &type);
        return type;
    }
#endif
    MPI_Type_create_subarray(dimensions, sizes, counts, starts, order, inner, &type);
    return type;
}

static MPI_Datatype draw_type(int depth) {
    if (depth == 0) return draw_basic();
    MPI_Datatype type, inner = draw_type(depth - 1), other;
    MPI_Aint extent = extent_of(inner), bytes[MANY];
    int count = depth == 1 && !between(0, 9) ? between(MANY - 200, MANY) : between(1, FEW);
    int length = between(1, 3), sign = between(0, 3) ? 1 : -1, lengths[MANY], places[MANY];
    for (int i = 0, place = between(-2, 2); i < count; i++, place += sign * between(2, 5))
        lengths[i] = between(i == 0, 3), places[i] = place, bytes[i] = place * extent + 8 * between(0, 1);
    int stride = sign * between(length - 1, length + 2);
    /* Open MPI takes a stride of -1 byte for the extent. */
    if (stride * extent == -1) stride *= 2;
    switch (between(0, 12)) {
    case 0: MPI_Type_dup(inner, &type); break;
    case 1: MPI_Type_contiguous(count, inner, &type); break;
    case 2: MPI_Type_vector(count, length, stride, inner, &type); break;
    case 3: MPI_Type_create_hvector(count, length, stride * (extent + 8), inner, &type); break;
    case 4: MPI_Type_indexed(count, lengths, places, inner, &type); break;
    case 5: MPI_Type_create_hindexed(count, lengths, bytes, inner, &type); break;
    case 6: MPI_Type_create_indexed_block(count, length, places, inner, &type); break;
    case 7: MPI_Type_create_hindexed_block(count, length, bytes, inner, &type); break;
    case 8:
        other = draw_type(between(0, depth - 1));
        bytes[1] = sign > 0 ? length * extent + 8 * between(0, 2) : -2 * extent_of(other);
        lengths[0] = length, lengths[1] = between(0, 2);
        MPI_Type_create_struct(2, lengths, bytes, (MPI_Datatype[]){inner, other}, &type);
        MPI_Type_free(&other);
        break;
    case 9: type = draw_array(inner, false); break;
    case 10: type = draw_array(inner, !between(0, 1)); break;
#if MPI_VERSION >= 4
    case 11: MPI_Type_vector_c(count, length, stride, inner, &type); break;
#endif
    default:
        MPI_Type_create_resized(inner, 8 * between(-1, 1), extent + 8 * between(extent <= 8, 3) - 8, &type);
    }
    MPI_Type_free(&inner);
    return type;
}

Sample draw_sample(uint64_t seed) {
    for (state = seed;;) {
        Sample it = {.type = draw_type(between(0, DEEPEST))};
        it.count = between(0, 7) ? between(1, 3) : between(4, 1500);
        MPI_Aint lowest, reach, extent = extent_of(it.type);
        MPI_Count size;
        MPI_Type_get_true_extent(it.type, &lowest, &reach);
        MPI_Type_size_x(it.type, &size);
        if (size == 0 || size * it.count > MOST_SPAN || reach + it.count * extent > MOST_SPAN) {
            MPI_Type_free(&it.type);
            continue;
        }
        MPI_Type_commit(&it.type);
        it.size = size * it.count;
        it.span = reach + (it.count - 1) * extent + 2 * GUARD, it.origin = GUARD - lowest;
        it.memory = allocate(it.span), it.packed = allocate(it.size);
        for (int i = 0; i < it.span; i++) it.memory[i] = mix(seed, i);
        MPI_Pack(it.memory + it.origin, it.count, it.type, it.packed, it.size, &(int){0}, WORLD);
        return it;
    }
}

void free_sample(Sample *sample) {
    if (sample->type != MPI_DATATYPE_NULL) MPI_Type_free(&sample->type);
    free(sample->memory);
    free(sample->packed);
}
