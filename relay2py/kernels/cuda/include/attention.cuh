// One block's QUERIES rows of `softmax(score(query @ key.T)) @ value`. It takes the keys a panel
// at a time, and rescales what it has summed whenever a row's greatest score grows.
#pragma once
#include "tiles.cuh"

// `value` is transposed: its rows are the elements of a head, and its depth the keys.
template <class T, int QUERIES, int SIZE, int VALUE_SIZE, class Query, class Key, class Value,
          class Score, class Store>
__device__ inline void attention(Query query, Key key, Value value, Score score, Store store,
                                 typename Query::Index first_query) {
  constexpr int KEYS = SIZE > 64 || VALUE_SIZE > 64 ? 32 : 64;
  constexpr int TEAM = THREADS / QUERIES, SHARE = KEYS / TEAM;  // The threads and keys of a row.
  const float lowest = bit_cast<float>(0xff800000u);
  __shared__ struct alignas(16) {
    T queries[QUERIES * PITCH<T, SIZE>];
    union {
      T keys[KEYS * PITCH<T, SIZE>];
      T values[VALUE_SIZE * PITCH<T, KEYS>];
    };
    T weights[QUERIES * PITCH<T, KEYS>];
    float products[QUERIES][KEYS + 8];
    float factors[QUERIES];
  } shared;

  Panel<Query, QUERIES, SIZE> queries;
  Panel<Key, KEYS, SIZE> keys;
  Panel<Value, VALUE_SIZE, KEYS> values;
  queries.fetch(query, first_query, 0);
  if (key.rows > 0) keys.fetch(key, 0, 0);
  queries.put(shared.queries, query, 0);

  const int row = threadIdx.x / TEAM, member = threadIdx.x % TEAM;
  const auto own_query = lesser<typename Query::Index>(first_query + row, query.rows - 1);
  float peak = lowest, total = 0;
  Tile<T, float, QUERIES, VALUE_SIZE, KEYS, 1> result;
#pragma unroll 1
  for (typename Key::Index first = 0; first < key.rows; first += KEYS) {
    values.fetch(value, 0, first);
    keys.put(shared.keys, key, 0);
    __syncthreads();
    if (first + KEYS < key.rows) keys.fetch(key, first + KEYS, 0);
    Tile<T, float, QUERIES, KEYS, SIZE, 1> products;
    products.add(shared.queries, shared.keys);
    products.each([&](int i, int j, float sum) { shared.products[i][j] = sum; });
    __syncthreads();
    values.put(shared.values, value, first);

    float scores[SHARE], greatest = peak;
#pragma unroll
    for (int i = 0; i < SHARE; ++i) {
      const int j = member + i * TEAM;
      const auto own_key = lesser<typename Key::Index>(first + j, key.rows - 1);
      const float found = score(own_query, own_key, shared.products[row][j]);
      scores[i] = first + j < key.rows ? found : lowest;
      greatest = fmaxf(greatest, scores[i]);  // It skips a NaN, which reaches the sums anyway.
    }
#pragma unroll
    for (int d = 1; d < TEAM; d *= 2) greatest = fmaxf(greatest, __shfl_xor_sync(~0u, greatest, d));
    // Keys that are all masked so far add nothing. If all of a row's are, it ends as 0 / 0.
    const float shift = greatest == lowest ? 0 : greatest, factor = expf(peak - shift);
    total *= factor;
#pragma unroll
    for (int i = 0; i < SHARE; ++i) {
      const float weight = expf(scores[i] - shift);
      total += weight;
      shared.weights[row * PITCH<T, KEYS> + member + i * TEAM] = convert<T>(weight);
    }
    peak = greatest;
    if (member == 0) shared.factors[row] = factor;
    __syncthreads();
    result.each([&](int i, int, float& sum) { sum *= shared.factors[i]; });
    result.add(shared.weights, shared.values);
    __syncthreads();
  }

#pragma unroll
  for (int d = 1; d < TEAM; d *= 2) total += __shfl_xor_sync(~0u, total, d);
  if (member == 0) shared.factors[row] = key.rows > 0 ? total : 1;
  __syncthreads();
  result.each([&](int i, int k, float sum) {
    if (first_query + i < query.rows && k < value.rows) {
      store(first_query + i, k, sum / shared.factors[i]);
    }
  });
}
