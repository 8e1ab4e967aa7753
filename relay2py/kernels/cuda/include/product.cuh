// One block's tile of `left @ right.T`, or one of PARTS shares of the sum over its depth.
#pragma once
#include "tiles.cuh"

// `store(row, column, sums)` gets runs of RUN results, and its `column` counts runs.
template <class Tile, int PARTS, int RUN, class Left, class Right, class Store>
__device__ inline void product(Left left, Right right, Store store, typename Left::Index first_row,
                               typename Right::Index first_column, int part) {
  using T = typename Tile::Element;
  using Sum = typename Tile::Sum;
  using Index = decltype(left.depth + right.depth);
  constexpr int ROWS = Tile::ROWS, COLUMNS = Tile::COLUMNS, DEPTH = Tile::DEPTH;
  __shared__ union alignas(16) {
    T panels[(ROWS + COLUMNS) * Tile::STRIDE];
    Sum sums[Tile::SLICES][ROWS][COLUMNS + 4];
  } shared;
  T* const left_panel = shared.panels;
  T* const right_panel = shared.panels + ROWS * Tile::STRIDE;

  const Index steps = (left.depth + DEPTH - 1) / DEPTH;
  const Index first = steps * part / PARTS, end = steps * (part + 1) / PARTS;
  Tile tile;
  Panel<Left, ROWS, DEPTH> a;
  Panel<Right, COLUMNS, DEPTH> b;
  if (first < end) {
    a.fetch(left, first_row, first * DEPTH);
    b.fetch(right, first_column, first * DEPTH);
  }
#pragma unroll 1
  for (Index step = first; step < end; ++step) {
    a.put(left_panel, left, step * DEPTH);
    b.put(right_panel, right, step * DEPTH);
    __syncthreads();
    if (step + 1 < end) {  // The next panels arrive while these are multiplied.
      a.fetch(left, first_row, (step + 1) * DEPTH);
      b.fetch(right, first_column, (step + 1) * DEPTH);
    }
    tile.add(left_panel, right_panel);
    __syncthreads();
  }

  // Through shared memory, which adds up the slices and gives each thread neighbouring results.
  tile.each([&](int row, int column, Sum sum) { shared.sums[Tile::slice()][row][column] = sum; });
  __syncthreads();
  constexpr int RUNS = COLUMNS / RUN;
#pragma unroll 2
  for (int i = 0; i < ROWS * RUNS / THREADS; ++i) {
    const int row = (threadIdx.x + i * THREADS) / RUNS, column = threadIdx.x % RUNS;
    Run<Sum, RUN> sums = load_run<RUN>(&shared.sums[0][row][column * RUN]);
#pragma unroll
    for (int slice = 1; slice < Tile::SLICES; ++slice) {
      const Run<Sum, RUN> more = load_run<RUN>(&shared.sums[slice][row][column * RUN]);
#pragma unroll
      for (int lane = 0; lane < RUN; ++lane) {
        sums.at[lane] = multiply_add(Sum(1), more.at[lane], sums.at[lane]);
      }
    }
    if (first_row + row < left.rows && first_column + column * RUN < right.rows) {
      store(first_row + row, first_column / RUN + column, sums);
    }
  }
}
