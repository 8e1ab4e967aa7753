// The pieces of a tiled matrix product. In shared memory both factors have the depth running last.
#pragma once
#include "scalars.cuh"

// A matrix of `rows` by `depth`. `load(row, step)` gives a run of it, which goes along the depth
// if DEEP and else down the rows; the index in that direction counts runs.
template <bool DEEP, class I, class Load>
struct Operand {
  using Index = I;
  using Loaded = decltype((*static_cast<Load*>(nullptr))(0, 0));
  static constexpr int ROW_RUN = DEEP ? 1 : Loaded::LENGTH, DEPTH_RUN = DEEP ? Loaded::LENGTH : 1;
  static constexpr bool IS_DEEP = DEEP;
  Load load;
  Index rows, depth;
};

template <bool DEEP, class Index, class Load>
__device__ inline Operand<DEEP, Index, Load> operand(Load load, Index rows, Index depth) {
  return {load, rows, depth};
}

// Elements from one row of a panel to the next. The padding keeps rows in different banks.
template <class T, int DEPTH>
constexpr int PITCH = DEPTH + 16 / sizeof(T);

// A thread's share of ROWS by DEPTH of an operand, on its way to shared memory.
template <class Source, int ROWS, int DEPTH>
struct Panel {
  using Index = typename Source::Index;
  static constexpr int ROW_RUN = Source::ROW_RUN, DEPTH_RUN = Source::DEPTH_RUN;
  static constexpr int DOWN = ROWS / ROW_RUN, ALONG = DEPTH / DEPTH_RUN;
  static constexpr int COUNT = DOWN * ALONG / THREADS;
  static_assert(COUNT * THREADS == DOWN * ALONG);
  typename Source::Loaded held[COUNT];

  __device__ static int row(int i) {
    const unsigned slot = threadIdx.x + i * THREADS;
    return Source::IS_DEEP ? slot / ALONG : slot % DOWN;
  }

  __device__ static int step(int i) {
    const unsigned slot = threadIdx.x + i * THREADS;
    return Source::IS_DEEP ? slot % ALONG : slot / DOWN;
  }

  // Beyond the edges it loads the last elements again, which keeps the code free of branches.
  __device__ void fetch(const Source& source, Index first_row, Index first_step) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      held[i] = source.load(
          lesser<Index>(first_row / ROW_RUN + row(i), source.rows / ROW_RUN - 1),
          lesser<Index>(first_step / DEPTH_RUN + step(i), source.depth / DEPTH_RUN - 1));
    }
  }

  // Beyond the depth it puts zeros.
  template <class T>
  __device__ void put(T* panel, const Source& source, Index first_step) const {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      const bool inside = first_step + step(i) * DEPTH_RUN < source.depth;
      T* place = panel + row(i) * ROW_RUN * PITCH<T, DEPTH> + step(i) * DEPTH_RUN;
      Run<T, ROW_RUN * DEPTH_RUN> run;
#pragma unroll
      for (int lane = 0; lane < run.LENGTH; ++lane) {
        run.at[lane] = convert<T>(inside ? held[i].at[lane] : typename Source::Loaded::Element(0));
        if (!Source::IS_DEEP) place[lane * PITCH<T, DEPTH>] = run.at[lane];
      }
      if (Source::IS_DEEP) store_run(place, run);
    }
  }
};

template <class Sum>
__device__ inline Sum multiply_add(Sum a, Sum b, Sum sum) {
  if constexpr (Sum(0.5) != Sum(0)) {
    return fma(a, b, sum);
  } else if constexpr (sizeof(Sum) == 8) {  // Integers wrap, which C promises for unsigned ones.
    return Sum((unsigned long long)a * (unsigned long long)b + (unsigned long long)sum);
  } else {
    return Sum(unsigned(a) * unsigned(b) + unsigned(sum));
  }
}

// A block's ROWS by COLUMNS sums, in registers. Its threads form SLICES groups, each of which has
// sums of its own over a share of every panel's depth.
template <class T, class S, int R, int C, int D, int N>
struct TileShape {
  using Element = T;
  using Sum = S;
  static constexpr int ROWS = R, COLUMNS = C, DEPTH = D, SLICES = N;
  static constexpr int GROUP = THREADS / N, SHARE = D / N, STRIDE = PITCH<T, D>;
  __device__ static int slice() { return threadIdx.x / GROUP; }
};

template <class T, class S, int R, int C, int D, int N>
struct PlainTile : TileShape<T, S, R, C, D, N> {
  using Shape = TileShape<T, S, R, C, D, N>;
  static constexpr int ACROSS = N == 1 ? 16 : C / 4, DOWN = Shape::GROUP / ACROSS;
  static constexpr int HEIGHT = R / DOWN, WIDTH = C / ACROSS;
  S sums[HEIGHT][WIDTH] = {};

  __device__ static int row(int i) { return threadIdx.x % Shape::GROUP / ACROSS + i * DOWN; }
  __device__ static int column(int j) { return threadIdx.x % ACROSS + j * ACROSS; }

  __device__ void add(const T* left, const T* right) {
#pragma unroll
    for (int k = 0; k < Shape::SHARE; k += 4) {
      const int step = Shape::slice() * Shape::SHARE + k;
      Run<T, 4> b[WIDTH];
#pragma unroll
      for (int j = 0; j < WIDTH; ++j) b[j] = load_run<4>(right + column(j) * Shape::STRIDE + step);
#pragma unroll
      for (int i = 0; i < HEIGHT; ++i) {
        const Run<T, 4> a = load_run<4>(left + row(i) * Shape::STRIDE + step);
#pragma unroll
        for (int n = 0; n < 4 * WIDTH; ++n) {
          const int lane = n / WIDTH, j = n % WIDTH;
          sums[i][j] = multiply_add(convert<S>(a.at[lane]), convert<S>(b[j].at[lane]), sums[i][j]);
        }
      }
    }
  }

  // Calls `visit(row, column, sum)` for each of this thread's sums.
  template <class Visit>
  __device__ void each(Visit visit) {
#pragma unroll
    for (int n = 0; n < HEIGHT * WIDTH; ++n) {
      visit(row(n / WIDTH), column(n % WIDTH), sums[n / WIDTH][n % WIDTH]);
    }
  }
};

template <class T, class S, int R, int C, int D, int N>
struct Tile : PlainTile<T, S, R, C, D, N> {};

#if __CUDA_ARCH__ >= 800

#define TENSOR_CORE_PRODUCT(Type, name)                                                          \
  __device__ inline void multiply_add(Type, const unsigned* a, const unsigned* b, float* sums) { \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." name "." name ".f32 "                           \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                        \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                             \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                     \
  }
TENSOR_CORE_PRODUCT(Half, "f16")
TENSOR_CORE_PRODUCT(BFloat, "bf16")

// Each warp has HEIGHT by WIDTH pieces of 16 by 8, spread over its lanes as `mma` has them.
template <class T, int R, int C, int D, int N>
struct TensorCoreTile : TileShape<T, float, R, C, D, N> {
  using Shape = TileShape<T, float, R, C, D, N>;
  static constexpr int WARPS = Shape::GROUP / WARP, DOWN = R / 16 < 4 ? R / 16 : 4;
  static constexpr int ACROSS = WARPS / DOWN, HEIGHT = R / DOWN / 16, WIDTH = C / ACROSS / 8;
  static_assert(Shape::SHARE % 16 == 0 && DOWN * ACROSS == WARPS && WIDTH > 0);
  float sums[HEIGHT][WIDTH][4] = {};

  __device__ static int warp() { return threadIdx.x % Shape::GROUP / WARP; }
  __device__ static int line() { return threadIdx.x % WARP / 4; }
  __device__ static int pair() { return threadIdx.x % 4 * 2; }
  __device__ static int row(int i) { return (warp() / ACROSS * HEIGHT + i) * 16; }
  __device__ static int column(int j) { return (warp() % ACROSS * WIDTH + j) * 8; }

  __device__ static unsigned two(const T* panel, int first, int step) {
    return *reinterpret_cast<const unsigned*>(panel + (first + line()) * Shape::STRIDE + step);
  }

  __device__ void add(const T* left, const T* right) {
#pragma unroll
    for (int k = 0; k < Shape::SHARE; k += 16) {
      const int step = Shape::slice() * Shape::SHARE + k + pair();
      unsigned b[WIDTH][2];
#pragma unroll
      for (int n = 0; n < 2 * WIDTH; ++n) b[n / 2][n % 2] = two(right, column(n / 2), step + n % 2 * 8);
#pragma unroll
      for (int i = 0; i < HEIGHT; ++i) {
        unsigned a[4];
#pragma unroll
        for (int n = 0; n < 4; ++n) a[n] = two(left, row(i) + n % 2 * 8, step + n / 2 * 8);
#pragma unroll
        for (int j = 0; j < WIDTH; ++j) multiply_add(T{}, a, b[j], sums[i][j]);
      }
    }
  }

  template <class Visit>
  __device__ void each(Visit visit) {
#pragma unroll
    for (int n = 0; n < HEIGHT * WIDTH * 4; ++n) {
      const int i = n / 4 / WIDTH, j = n / 4 % WIDTH, own = n % 4;
      visit(row(i) + line() + own / 2 * 8, column(j) + pair() + own % 2, sums[i][j][own]);
    }
  }
};

template <int R, int C, int D, int N>
struct Tile<Half, float, R, C, D, N> : TensorCoreTile<Half, R, C, D, N> {};

template <int R, int C, int D, int N>
struct Tile<BFloat, float, R, C, D, N> : TensorCoreTile<BFloat, R, C, D, N> {};

#endif
