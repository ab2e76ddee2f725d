// Batched matrix products on the CPU.
#pragma once

#include "tinytensor/backend/cpu/product.hpp"
#include "tinytensor/backend/matmul.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

// With one row of A, or a depth of one, packing B would only cost time.

/// A row times a matrix whose columns are dense: one dot product a column.
template <class T>
void row_times_columns(T* c, const T* a, const T* b, Index b_stride, const T* bias, Index columns,
                       Index depth) {
  vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
    for (Index j = 0; j < columns; ++j) {
      const T* const column = b + j * b_stride;
      P even = 0;
      P odd = 0;
      Index k = 0;
      for (; k + 2 * P::width <= depth; k += 2 * P::width) {
        even = fma(P::load(a + k), P::load(column + k), even);
        odd = fma(P::load(a + k + P::width), P::load(column + k + P::width), odd);
      }
      for (; k < depth; k += P::width) {
        even = fma(P::load(a + k, depth - k), P::load(column + k, depth - k), even);
      }
      c[j] = sum_lanes(even + odd) + (bias == nullptr ? T{0} : bias[j]);
    }
  });
}

/// A row times a matrix whose rows are dense: a weighted sum of those rows.
template <class T>
void row_times_rows(T* c, const T* a, const T* b, Index b_stride, const T* bias, Index columns,
                    Index depth) {
  vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
    constexpr Index rows_at_once = 8;
    const T* addend = bias;
    for (Index first = 0; first < depth; first += rows_at_once, addend = c) {
      const Index last = std::min(first + rows_at_once, depth);
      for (Index j = 0; j < columns; j += P::width) {
        P sum = addend == nullptr ? P(0) : P::load(addend + j, columns - j);
        for (Index k = first; k < last; ++k) {
          sum = fma(a[k], P::load(b + k * b_stride + j, columns - j), sum);
        }
        sum.store(c + j, columns - j);
      }
    }
  });
}

/// A column times a dense row.
template <class T>
void column_times_row(T* c, const T* a, Index a_stride, const T* b, Index rows, Index columns) {
  vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
    for (Index i = 0; i < rows; ++i) {
      const P factor = a[i * a_stride];
      T* const row = c + i * columns;
      Index j = 0;
      // Like any sum, it starts from +0.
      for (; j + P::width <= columns; j += P::width) fma(factor, P::load(b + j), 0).store(row + j);
      if (j < columns) fma(factor, P::load(b + j, columns - j), 0).store(row + j, columns - j);
    }
  });
}

template <class T>
void multiply_one(const Matmul<T>& job, T* c, const T* a, const T* b) {
  const bool dense_row = job.rows == 1 && job.depth > 0 && job.a.column_stride == 1;
  if (dense_row && (job.b.row_stride == 1 || job.b.column_stride == 1)) {
    const bool by_columns = job.b.row_stride == 1;
    parallel_for(job.columns, 4 + job.depth / 4, [&](Index begin, Index end) {
      (by_columns ? row_times_columns<T>
                  : row_times_rows<T>)(c + begin, a, b + begin * job.b.column_stride,
                                       by_columns ? job.b.column_stride : job.b.row_stride,
                                       job.bias == nullptr ? nullptr : job.bias + begin,
                                       end - begin, job.depth);
    });
    return;
  }
  if (job.depth == 1 && job.b.column_stride == 1 && job.bias == nullptr) {
    return parallel_for(job.rows, 4 + job.columns / 4, [&](Index begin, Index end) {
      column_times_row(c + begin * job.columns, a + begin * job.a.row_stride, job.a.row_stride, b,
                       end - begin, job.columns);
    });
  }
  multiply<T>({a,
               {job.rows, job.a.row_stride},
               {job.depth, job.a.column_stride},
               b,
               {job.depth, job.b.row_stride},
               {job.columns, job.b.column_stride},
               c,
               {job.rows, job.columns},
               job.bias});
}

template <class T>
void run(const Matmul<T>& job) {
  if (job.batch_count == 1) return multiply_one(job, job.c, job.a.data, job.b.data);
  const auto steps = job.batch.steps();
  const Index cost = product_cost(job.rows, job.columns, job.depth);
  parallel_for(job.batch_count, cost, [&](Index begin, Index end) {
    job.batch.for_each_row(begin, end, [&](const auto& offsets, Index length) {
      for (Index i = 0; i < length; ++i) {
        multiply_one(job, job.c + offsets[0] + i * steps[0], job.a.data + offsets[1] + i * steps[1],
                     job.b.data + offsets[2] + i * steps[2]);
      }
    });
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
