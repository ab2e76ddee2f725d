// The ops that are also methods of Tensor and Variable: `x.sum(1)` calls `sum(x, 1)`.
//
// A row names the op. C++ cannot deduce a type from braces, so if an argument may be written in
// braces, the row also lists the types of the parameters after the first, up to that one (at most
// five). `Self` stands for an operand, `T` is its element type, and `struct` declares an options
// struct. A TINYTENSOR_SIZES_METHOD takes one Shape, with or without the braces.
//
// TINYTENSOR_IN_PLACE_METHOD(add) makes `add_` from the method `add`; its types, if any, are those
// of exactly two parameters. A TINYTENSOR_WRITING_METHOD calls a function that returns nothing.
//
// methods.hpp includes this file twice, so it has no include guard.
#ifdef TINYTENSOR_METHOD
// clang-format off

/// Arithmetic.
TINYTENSOR_METHOD(add, Self, struct AddOptions)
TINYTENSOR_METHOD(div, Self, struct DivOptions)
TINYTENSOR_METHOD(maximum)
TINYTENSOR_METHOD(minimum)
TINYTENSOR_METHOD(mul)
TINYTENSOR_METHOD(neg)
TINYTENSOR_METHOD(pow)
TINYTENSOR_METHOD(sub, Self, struct AddOptions)

/// Functions of each element.
TINYTENSOR_METHOD(abs)
TINYTENSOR_METHOD(clamp, std::optional<T>, std::optional<T>)
TINYTENSOR_METHOD(cos)
TINYTENSOR_METHOD(erf)
TINYTENSOR_METHOD(exp)
TINYTENSOR_METHOD(hardshrink, struct ShrinkOptions)
TINYTENSOR_METHOD(log)
TINYTENSOR_METHOD(log1p)
TINYTENSOR_METHOD(relu)
TINYTENSOR_METHOD(rsqrt)
TINYTENSOR_METHOD(sigmoid)
TINYTENSOR_METHOD(sin)
TINYTENSOR_METHOD(sqrt)
TINYTENSOR_METHOD(tanh)

/// Combinations of arithmetic.
TINYTENSOR_METHOD(addcdiv, Self, Self, struct AddcOptions)
TINYTENSOR_METHOD(addcmul, Self, Self, struct AddcOptions)
TINYTENSOR_METHOD(clamp_max)
TINYTENSOR_METHOD(clamp_min)
TINYTENSOR_METHOD(fmax)
TINYTENSOR_METHOD(fmin)
TINYTENSOR_METHOD(lerp)
TINYTENSOR_METHOD(positive)
TINYTENSOR_METHOD(reciprocal)
TINYTENSOR_METHOD(square)
TINYTENSOR_METHOD(true_divide)

/// Rounding, remainders and signs.
TINYTENSOR_METHOD(ceil)
TINYTENSOR_METHOD(copysign)
TINYTENSOR_METHOD(floor)
TINYTENSOR_METHOD(floor_divide)
TINYTENSOR_METHOD(fmod)
TINYTENSOR_METHOD(frac)
TINYTENSOR_METHOD(heaviside)
TINYTENSOR_METHOD(remainder)
TINYTENSOR_METHOD(round, struct RoundOptions)
TINYTENSOR_METHOD(sgn)
TINYTENSOR_METHOD(sign)
TINYTENSOR_METHOD(trunc)

/// Trigonometry.
TINYTENSOR_METHOD(acos)
TINYTENSOR_METHOD(acosh)
TINYTENSOR_METHOD(asin)
TINYTENSOR_METHOD(asinh)
TINYTENSOR_METHOD(atan)
TINYTENSOR_METHOD(atan2)
TINYTENSOR_METHOD(atanh)
TINYTENSOR_METHOD(cosh)
TINYTENSOR_METHOD(deg2rad)
TINYTENSOR_METHOD(hypot)
TINYTENSOR_METHOD(rad2deg)
TINYTENSOR_METHOD(sinc)
TINYTENSOR_METHOD(sinh)
TINYTENSOR_METHOD(tan)

/// Logarithms and special functions.
TINYTENSOR_METHOD(digamma)
TINYTENSOR_METHOD(erfc)
TINYTENSOR_METHOD(erfinv)
TINYTENSOR_METHOD(exp2)
TINYTENSOR_METHOD(expm1)
TINYTENSOR_METHOD(lgamma)
TINYTENSOR_METHOD(log10)
TINYTENSOR_METHOD(log2)
TINYTENSOR_METHOD(logaddexp)
TINYTENSOR_METHOD(logit, struct LogitOptions)
TINYTENSOR_METHOD(xlogy)

/// Predicates.
TINYTENSOR_METHOD(allclose, Self, struct CloseOptions)
TINYTENSOR_METHOD(equal)
TINYTENSOR_METHOD(isclose, Self, struct CloseOptions)
TINYTENSOR_METHOD(isfinite)
TINYTENSOR_METHOD(isinf)
TINYTENSOR_METHOD(isnan)
TINYTENSOR_METHOD(isneginf)
TINYTENSOR_METHOD(isposinf)
TINYTENSOR_METHOD(logical_xor)
TINYTENSOR_METHOD(nan_to_num, struct NanToNumOptions)
TINYTENSOR_METHOD(signbit)

/// New tensors of the same element type, on the same device.
TINYTENSOR_METHOD(bernoulli)
TINYTENSOR_METHOD(new_full, Shape)
TINYTENSOR_SIZES_METHOD(new_ones)
TINYTENSOR_SIZES_METHOD(new_zeros)

/// Comparisons and logic.
TINYTENSOR_METHOD(eq)
TINYTENSOR_METHOD(ge)
TINYTENSOR_METHOD(gt)
TINYTENSOR_METHOD(le)
TINYTENSOR_METHOD(logical_and)
TINYTENSOR_METHOD(logical_not)
TINYTENSOR_METHOD(logical_or)
TINYTENSOR_METHOD(lt)
TINYTENSOR_METHOD(ne)

/// Reductions, and other ops along a dimension.
TINYTENSOR_METHOD(amax, Dims)
TINYTENSOR_METHOD(amin, Dims)
TINYTENSOR_METHOD(argmax, std::optional<Integer>)
TINYTENSOR_METHOD(argmin, std::optional<Integer>)
TINYTENSOR_METHOD(cumprod)
TINYTENSOR_METHOD(cumsum)
TINYTENSOR_METHOD(log_softmax)
TINYTENSOR_METHOD(logsumexp, Dims)
TINYTENSOR_METHOD(max)
TINYTENSOR_METHOD(mean, Dims)
TINYTENSOR_METHOD(min)
TINYTENSOR_METHOD(multinomial)
TINYTENSOR_METHOD(softmax)
TINYTENSOR_METHOD(std, Dims, struct VarOptions)
TINYTENSOR_METHOD(sum, Dims)
TINYTENSOR_METHOD(topk)
TINYTENSOR_METHOD(var, Dims, struct VarOptions)

/// Products.
TINYTENSOR_METHOD(matmul)

/// Shapes and views.
TINYTENSOR_METHOD(chunk)
TINYTENSOR_SIZES_METHOD(expand)
TINYTENSOR_METHOD(flatten)
TINYTENSOR_METHOD(flip, Dims)
TINYTENSOR_METHOD(narrow)
TINYTENSOR_SIZES_METHOD(permute)
TINYTENSOR_SIZES_METHOD(repeat)
TINYTENSOR_SIZES_METHOD(reshape)
TINYTENSOR_METHOD(select)
TINYTENSOR_METHOD(slice, Integer, std::optional<std::int64_t>, std::optional<std::int64_t>)
TINYTENSOR_METHOD(split, std::vector<std::int64_t>)
TINYTENSOR_METHOD(squeeze, Dims)
TINYTENSOR_METHOD(transpose)
TINYTENSOR_METHOD(unsqueeze)
TINYTENSOR_SIZES_METHOD(view)

/// Ops that choose elements by position or by a mask.
TINYTENSOR_METHOD(gather)
TINYTENSOR_METHOD(index_select)
TINYTENSOR_METHOD(masked_fill)
TINYTENSOR_METHOD(scatter_add)
TINYTENSOR_METHOD(slice_scatter, Self, Integer, std::optional<std::int64_t>, std::optional<std::int64_t>)
TINYTENSOR_METHOD(tril)
TINYTENSOR_METHOD(triu)

/// Further shapes and orders.
TINYTENSOR_METHOD(broadcast_to, Shape)
TINYTENSOR_METHOD(diag)
TINYTENSOR_METHOD(diag_embed)
TINYTENSOR_METHOD(diagflat)
TINYTENSOR_METHOD(diagonal)
TINYTENSOR_METHOD(expand_as)
TINYTENSOR_METHOD(fliplr)
TINYTENSOR_METHOD(flipud)
TINYTENSOR_METHOD(mT)
TINYTENSOR_METHOD(movedim, Dims, Dims)
TINYTENSOR_METHOD(numpy_T)
TINYTENSOR_METHOD(ravel)
TINYTENSOR_METHOD(repeat_interleave)
TINYTENSOR_METHOD(reshape_as)
TINYTENSOR_METHOD(roll, Dims, Dims)
TINYTENSOR_METHOD(rot90, Integer, Dims)
TINYTENSOR_METHOD(split_with_sizes, std::vector<std::int64_t>)
TINYTENSOR_METHOD(t)
TINYTENSOR_METHOD(tensor_split, std::vector<std::int64_t>)
TINYTENSOR_SIZES_METHOD(tile)
TINYTENSOR_METHOD(unbind)
TINYTENSOR_METHOD(unflatten, Integer, Shape)
TINYTENSOR_METHOD(unfold)
TINYTENSOR_METHOD(view_as)

/// Sorting, counting and further reductions.
TINYTENSOR_METHOD(all, Dims)
TINYTENSOR_METHOD(aminmax, std::optional<Integer>)
TINYTENSOR_METHOD(any, Dims)
TINYTENSOR_METHOD(argsort, struct SortOptions)
TINYTENSOR_METHOD(bincount, struct BincountOptions, struct BincountOptions)
TINYTENSOR_METHOD(count_nonzero, Dims)
TINYTENSOR_METHOD(cummax)
TINYTENSOR_METHOD(cummin)
TINYTENSOR_METHOD(diff)
TINYTENSOR_METHOD(kthvalue)
TINYTENSOR_METHOD(median)
TINYTENSOR_METHOD(msort)
TINYTENSOR_METHOD(nanmean, Dims)
TINYTENSOR_METHOD(nansum, Dims)
TINYTENSOR_METHOD(prod)
TINYTENSOR_METHOD(sort, struct SortOptions)
TINYTENSOR_METHOD(trace)
TINYTENSOR_METHOD(unique, struct UniqueOptions)
TINYTENSOR_METHOD(unique_consecutive, struct UniqueOptions)

/// Scatters and updates of slices.
TINYTENSOR_METHOD(diagonal_scatter)
TINYTENSOR_METHOD(index_add, Integer, Self, Self, struct AddOptions)
TINYTENSOR_METHOD(index_copy)
TINYTENSOR_METHOD(index_fill)
TINYTENSOR_METHOD(scatter, Integer, Self, Self, struct ScatterOptions)
TINYTENSOR_METHOD(scatter_reduce, Integer, Self, Self, Self, struct ScatterReduceOptions)
TINYTENSOR_METHOD(select_scatter)
TINYTENSOR_METHOD(take_along_dim)

/// Copies and conversions.
TINYTENSOR_METHOD(clone)
TINYTENSOR_METHOD(contiguous)
TINYTENSOR_METHOD(type_as)

/// These write over the elements, outside any graph, and return this value.
TINYTENSOR_WRITING_METHOD(copy_)
TINYTENSOR_WRITING_METHOD(fill_)
TINYTENSOR_WRITING_METHOD(lerp_)
TINYTENSOR_WRITING_METHOD(normal_)
TINYTENSOR_WRITING_METHOD(uniform_)
TINYTENSOR_WRITING_METHOD(zero_)

/// With an underscore after its name, an op puts its result in the place of this value.
TINYTENSOR_IN_PLACE_METHOD(abs)
TINYTENSOR_IN_PLACE_METHOD(add, Self, AddOptions)
TINYTENSOR_IN_PLACE_METHOD(clamp, std::optional<T>, std::optional<T>)
TINYTENSOR_IN_PLACE_METHOD(div, Self, DivOptions)
TINYTENSOR_IN_PLACE_METHOD(exp)
TINYTENSOR_IN_PLACE_METHOD(index_add)
TINYTENSOR_IN_PLACE_METHOD(index_copy)
TINYTENSOR_IN_PLACE_METHOD(index_fill)
TINYTENSOR_IN_PLACE_METHOD(log)
TINYTENSOR_IN_PLACE_METHOD(masked_fill)
TINYTENSOR_IN_PLACE_METHOD(mul)
TINYTENSOR_IN_PLACE_METHOD(neg)
TINYTENSOR_IN_PLACE_METHOD(pow)
TINYTENSOR_IN_PLACE_METHOD(relu)
TINYTENSOR_IN_PLACE_METHOD(scatter)
TINYTENSOR_IN_PLACE_METHOD(scatter_add)
TINYTENSOR_IN_PLACE_METHOD(scatter_reduce)
TINYTENSOR_IN_PLACE_METHOD(sigmoid)
TINYTENSOR_IN_PLACE_METHOD(sqrt)
TINYTENSOR_IN_PLACE_METHOD(sub, Self, AddOptions)
TINYTENSOR_IN_PLACE_METHOD(tanh)
TINYTENSOR_IN_PLACE_METHOD(tril)
TINYTENSOR_IN_PLACE_METHOD(triu)

// clang-format on
#endif
