// What the matrix kernels of the gated delta rule agree on, with each other and with the host.
#ifndef IG_OPS_DELTA_TILES_H
#define IG_OPS_DELTA_TILES_H

#define DELTA_TOKENS 64u  // of a chunk
#define DELTA_COLUMNS 64u // of a head's values, that one group scans
#define DELTA_SPANS 64u

// The longest keys, by the side of the device's matrices. Shorter ones are padded with zeros.
#define DELTA_KEY_ROOM(side) ((side) == 16u ? 128u : 32u)

// `factors` is f32 [heads, DELTA_KINDS, tokens], with the tokens padded to whole chunks. The
// scans read the first four kinds, whose decays count within a tile, and the gradients the rest.
#define DELTA_RECALLED 0u // -a / |k|
#define DELTA_READ 1u     // scale a / |q|
#define DELTA_WRITTEN 2u  // beta e / |k|
#define DELTA_KEPT 3u     // the decay of the state over the tile
#define DELTA_STRENGTH 4u // beta
#define DELTA_Q_FACTOR 5u // 1 / |q|
#define DELTA_K_FACTOR 6u // 1 / |k|
#define DELTA_LEVEL 7u    // the base-2 log of the decay from the chunk's start
#define DELTA_KINDS 8u

#ifdef MATRIX_KERNEL
#include "device/kernel_matrices.h"

#define KEY_ROOM DELTA_KEY_ROOM(SIDE)
#define KEY_TILES (KEY_ROOM / SIDE)
#define KEY_PACKETS (KEY_ROOM / 8u)
#define PADDED_TOKENS ((args.tokens + DELTA_TOKENS - 1u) / DELTA_TOKENS * DELTA_TOKENS)
#define FACTOR_AT(head, kind, token) (((head)*DELTA_KINDS + (kind)) * PADDED_TOKENS + (token))
#define LOAD_FACTOR(head, kind, token)                                                             \
    float_from_bits(to_uint(load_int(args.factors, FACTOR_AT(head, kind, token))))
// The state of a chunk and head is kept as panels of SIDE columns, one after another.
#define PANELS ((args.value_size + SIDE - 1u) / SIDE)
#define STATE_AT(chunk, head, key, column)                                                         \
    (((((chunk)*args.heads + (head)) * PANELS + (column) / SIDE) * args.key_size + (key)) * SIDE + \
     (column) % SIDE)

FUNCTION packet packet_if(bool wanted, tensor t, uint index) {
    return wanted ? load_packet(t, index) : no_packet();
}
#endif

#endif
