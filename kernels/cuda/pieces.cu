// Sums over each set's rows, in pieces of ROWS that are counted from the set's first.
//   y      [sets, COLS]     the sum of each set's first piece, and in the end its total
//   later  [tokens, PITCH]  the sum of any other piece lies in the rows of the piece before it
// A block of token rows owns the pieces that start in it, or a warp owns each. A block of sets then
// adds up their pieces in order; its threads take the columns in turn.
#pragma once
#include "tile.cuh"

template <int COLS_, int ROWS> struct Pieces {
    static constexpr int COLS = COLS_, PITCH = (COLS + ROWS - 1) / ROWS;

    float* later;
    float* y;

    DEVICE float* sum(int index, const SetPlan& set, int start) const {
        return start == 0 ? y + (Word)index * COLS : later + (Word)(set.first_row + start - ROWS) * PITCH;
    }

    // Calls `visit(set, first place, end, sum)` for each piece that starts in a tile of tokens.
    template <class Tile, class Visit> DEVICE void each(const Tile& tile, Visit visit) const {
        const int end = tile.first_row + tile.plan.rows;
        KEEP_LOOP for (int index = tile.plan.first_set, row = tile.first_row; row < end; index++) {
            const SetPlan set = tile.sets[index];
            if (set.first_row + set.rows <= row) continue;
            const int start = (row - set.first_row + ROWS - 1) / ROWS * ROWS;
            row = set.first_row + set.rows;
            if (set.first_row + start < min(row, end)) visit(set, start, min(start + ROWS, set.rows), sum(index, set, start));
        }
    }

    // Calls `visit(set's row, set, first place, end)` for the pieces of one of a run's `warps`. They take
    // the sets' first pieces in turn, then each stretch of ROWS rows. Only the set that holds a stretch's
    // first row can have a later piece start in it.
    template <class Visit> DEVICE void each_of_warp(const RunPlan& run, const TilePlan* tiles, const SetPlan* sets, int warp, int warps, Visit visit) const {
        KEEP_LOOP for (int own = warp; own < run.rows[SETS] + (run.rows[0] - 1) / ROWS; own += warps) {
            const bool is_first = own < run.rows[SETS];
            const int row = run.first_row[0] + (own - run.rows[SETS] + 1) * ROWS;
            const int index = is_first ? run.first_row[SETS] + own : tiles[row / TILE_ROWS].first_set;
            const SetPlan set = sets[index];
            const int start = is_first ? 0 : (row - set.first_row + ROWS - 1) / ROWS * ROWS;
            if ((is_first || start > 0) && start < set.rows) visit(index, set, start, min(start + ROWS, set.rows));
        }
    }

    template <class Tile> DEVICE void run(const Tile& tile) const {
        KEEP_LOOP for (int index = tile.first_row; index < tile.first_row + tile.plan.rows; index++) {
            const SetPlan set = tile.sets[index];
            if (set.rows > 0 && set.rows <= ROWS) continue;
            KEEP_LOOP for (int col = threadIdx.x; col < COLS; col += Tile::THREADS) {
                float total = 0.0f;
                _Pragma("unroll 4") for (int start = 0; start < set.rows; start += ROWS) total += sum(index, set, start)[col];
                y[(Word)index * COLS + col] = total;
            }
        }
    }
};
