// What every generated function stands on. It needs none of CUDA's own headers.
#pragma once

constexpr int THREADS = 256;
constexpr int WARP = 32;

struct Half { unsigned short bits; };
struct BFloat { unsigned short bits; };

template <class To, class From>
__device__ inline To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}

template <class To, class From>
__device__ inline To convert(From value) { return To(value); }

template <>
__device__ inline float convert<float>(BFloat value) {
  return bit_cast<float>(unsigned(value.bits) << 16);
}

template <>
__device__ inline float convert<float>(Half value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}

template <>
__device__ inline Half convert<Half>(float value) {
  Half result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
}

template <>
__device__ inline BFloat convert<BFloat>(float value) {
  BFloat result;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
#else
  const unsigned bits = bit_cast<unsigned>(value);
  result.bits = value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
  return result;
}

// A float as an integer. One that does not fit gives the lowest, as on x86; a GPU would saturate.
template <class To, class From>
__device__ inline To truncate(From value) {
  constexpr unsigned long long limit = 1ULL << (8 * sizeof(To) - 1);
  return fabs(value) < From(limit) ? To(value) : To(limit);
}

template <class T>
__device__ inline T lesser(T a, T b) { return a < b ? a : b; }

template <class T>
__device__ inline T greater(T a, T b) { return a > b ? a : b; }

template <class T>
__device__ inline T floor_divide(T a, T b) {
  const T rest = a % b;
  return a / b - T(rest != 0 && (rest < T(0)) != (b < T(0)));
}

template <class T>
__device__ inline T floor_modulo(T a, T b) {
  const T rest = a % b;
  return rest != 0 && (rest < T(0)) != (b < T(0)) ? rest + b : rest;
}

// Neighbours in memory, aligned so that one instruction moves them.
template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Run {
  using Element = T;
  static constexpr int LENGTH = N;
  T at[N];
};

template <int BYTES> struct Bits { using Type = uint4; };
template <> struct Bits<8> { using Type = uint2; };
template <> struct Bits<4> { using Type = unsigned; };
template <> struct Bits<2> { using Type = unsigned short; };
template <> struct Bits<1> { using Type = unsigned char; };

// A run as CUDA's own vectors, which the compiler does not take apart.
template <class T, int N>
using Vectors = Run<typename Bits<N * sizeof(T)>::Type, (N * sizeof(T) + 15) / 16>;

template <int N, class T>
__device__ inline Run<T, N> load_run(const T* address, bool wanted = true) {
  using Words = Vectors<T, N>;
  Words words = {};
#pragma unroll
  for (int i = 0; i < Words::LENGTH; ++i) {
    if (wanted) words.at[i] = reinterpret_cast<const typename Words::Element*>(address)[i];
  }
  return bit_cast<Run<T, N>>(words);
}

template <int N, class T>
__device__ inline void store_run(T* address, Run<T, N> run) {
  using Words = Vectors<T, N>;
  const Words words = bit_cast<Words>(run);
#pragma unroll
  for (int i = 0; i < Words::LENGTH; ++i) {
    reinterpret_cast<typename Words::Element*>(address)[i] = words.at[i];
  }
}

// The value of the thread whose number differs in the bit DISTANCE. The whole block must call it.
template <int DISTANCE, class T>
__device__ inline T exchange(T value) {
  if constexpr (DISTANCE < WARP) {
    return T(__shfl_xor_sync(0xffffffffu, +value, DISTANCE));
  } else {
    __shared__ T values[THREADS];
    __syncthreads();
    values[threadIdx.x] = value;
    __syncthreads();
    return values[threadIdx.x ^ DISTANCE];
  }
}
