// What the three attention kernels share. In each, a team owns 64 tokens of one head (its rows)
// and walks the tiles of the tokens that they are paired with (its columns).
#pragma once

#include "device/cuda/kernels/tiles.cuh"

// A kernel's constants. A head spans PANELS tiles side by side, padded with zeros. The TEAMS of a
// block share the tiles that they walk.
template <class T, int PANELS_, int TEAMS_> struct shape {
    using type = T;
    static constexpr int PANELS = PANELS_, TEAMS = TEAMS_, THREADS = TEAMS * TEAM;
    static constexpr int HEAD_BYTES = PANELS * TILE_BYTES;

    // Through a shuffle, so that the compiler knows it to be the same across the warp.
    DEVICE int team() {
        return TEAMS == 1 ? 0 : __shfl_sync(ALL_LANES, threadIdx.x / TEAM, 0);
    }
};

struct place {
    int head, first_row;
};

// Blocks start in the order of their numbers. Under a causal mask their work varies widely, so the
// longest go first; but only within a few sequences at a time, whose tokens then stay in the cache.
template <class S> DEVICE place place_block(const ig_cuda_attention &a, uint heads, bool reverse) {
    uint turn = blockIdx.x / heads, together = a.parts * a.part_tiles;
    uint within = turn % together, rank = within / a.parts;
    uint tile = turn - within + within % a.parts * a.part_tiles +
                (reverse ? a.part_tiles - 1 - rank : rank);
    return {int(blockIdx.x % heads), int(tile * S::TEAMS * TILE)};
}

// The columns that a block's rows see. Rows past the last repeat it, and are never stored.
template <class S> struct walk {
    int first, end;           // what any row of the block sees
    int team_first, team_end; // any row of the team
    int all_first, all_end;   // every row of the team
    int2 own[2];              // each of the lane's rows

    METHOD walk(uint64_t address, int rows, int first_row) {
        auto range = [&](int row) {
            const int *pair = global<const int>(address) + 2 * size_t(min(row, rows - 1));
            return int2{pair[0], pair[1]};
        };
        int team_row = first_row + S::team() * TILE;
        int2 top = range(team_row), bottom = range(team_row + TILE - 1);
        first = uniform(range(first_row).x);
        end = uniform(range(first_row + S::TEAMS * TILE - 1).y);
        team_first = uniform(top.x);
        team_end = uniform(bottom.y);
        all_first = uniform(bottom.x);
        all_end = uniform(top.y);
        own[0] = range(team_row + sums::row(0));
        own[1] = range(team_row + sums::row(1));
    }

    DEVICE int uniform(int x) {
        return __shfl_sync(ALL_LANES, x, 0);
    }

    METHOD bool skips(int column) const {
        return S::TEAMS > 1 && (column >= team_end || column + TILE <= team_first);
    }

    // Sets the scores that are out of range, in the tile from `column` on, to minus infinity.
    METHOD void mask(sums &scores, int column) const {
        if (column >= all_first && column + TILE <= all_end)
            return;
        int base = column + sums::column(0);
        UNROLL
        for (int i = 0; i < sums::COUNT; i++) {
            int2 range = own[sums::half(i)];
            int offset = i / 4 * 8 + i % 2;
            if (offset < range.x - base || offset >= range.y - base)
                scores.at[i] = -INFINITY;
        }
    }
};

DEVICE uint64_t head_address(ig_cuda_tokens tokens, int token, int head, uint head_size) {
    return tokens.address + uint64_t(uint(token)) * tokens.stride + head * head_size * 2;
}

// THREADS neighbours start copying one head of the 64 tokens from `first`; zeros from `end` on.
template <class S, int THREADS = S::THREADS>
DEVICE void fetch(uint tiles, ig_cuda_tokens tokens, int head, uint head_size, int first, int end) {
    constexpr int ROWS_AT_ONCE = THREADS / 8;
    int row = threadIdx.x % THREADS / 8, chunk = threadIdx.x % 8;
    uint to = chunk_address(tiles, row, chunk);
    uint64_t from = head_address(tokens, first + row, head, head_size) + chunk * CHUNK_BYTES;
    UNROLL
    for (int panel = 0; panel < S::PANELS; panel++) {
        int rows_left = panel * TILE + chunk * 8 < head_size ? end - first - row : 0;
        UNROLL
        for (int down = 0; down < TILE; down += ROWS_AT_ONCE)
            copy_later<CHUNK_BYTES>(to + panel * TILE_BYTES + down * ROW_BYTES,
                                    from + uint64_t(tokens.stride) * down + panel * ROW_BYTES,
                                    down < rows_left);
    }
}

// Starts one batch: the dot product of each of a team's `own` rows with each of the `other` ones.
// Its own rows stay in shared memory. Registers are no faster, and ptxas 13.0 overwrites an operand
// of wgmma that is held in them across a loop.
template <class S> DEVICE void dot_rows(sums &c, uint own, uint other) {
    begin_products();
    UNROLL
    for (int panel = 0; panel < S::PANELS; panel++)
        multiply<typename S::type, TRANSPOSED>(c, own + panel * TILE_BYTES,
                                               other + panel * TILE_BYTES, panel > 0);
    end_products();
}

// A team's rows of a result: all of its panels, or the share of them that is this layer's.
template <class S, int PANELS = S::PANELS> struct totals {
    using T = typename S::type;
    sums panels[PANELS] = {};

    DEVICE int first_panel() {
        return PANELS == S::PANELS ? 0 : blockIdx.y * PANELS;
    }

    // Starts one batch: adds the rows in `tiles`, weighted.
    METHOD void add(operand &weights, uint tiles) {
        ready(weights);
        settle();
        begin_products();
        UNROLL
        for (int panel = 0; panel < PANELS; panel++)
            multiply<T, PLAIN>(panels[panel], weights, tiles + (first_panel() + panel) * TILE_BYTES,
                               true);
        end_products();
    }

    METHOD void settle() {
        UNROLL
        for (sums &panel : panels)
            ready(panel);
    }

    METHOD void scale(float upper, float lower) {
        UNROLL
        for (sums &panel : panels) {
            UNROLL
            for (int i = 0; i < sums::COUNT; i++)
                panel.at[i] *= sums::half(i) ? lower : upper;
        }
    }

    // Passes through the team's `spare` tiles, so that each warp stores whole rows.
    METHOD void store(uint spare, ig_cuda_tokens tokens, int head, uint head_size, int first,
                      int end) const {
        int lane = threadIdx.x % WARP, chunk = lane % 8;
        UNROLL
        for (int panel = 0; panel < PANELS; panel++) {
            uint tile = spare + panel * TILE_BYTES;
            UNROLL
            for (int i = 0; i < sums::COUNT; i += 2)
                *shared<uint>(chunk_address(tile, sums::row(sums::half(i)), i / 4) + lane % 4 * 4) =
                    T::pack(panels[panel].at[i], panels[panel].at[i + 1]);
            __syncwarp();
            int in_head = (first_panel() + panel) * 8 + chunk;
            UNROLL
            for (int down = 0; down < 16; down += 4) {
                int row = threadIdx.x % TEAM / WARP * 16 + down + lane / 8;
                uint64_t to = head_address(tokens, first + row, head, head_size);
                if (first + row < end && in_head * 8 < head_size)
                    global<uint4>(to)[in_head] = *shared<uint4>(chunk_address(tile, row, chunk));
            }
        }
    }
};
