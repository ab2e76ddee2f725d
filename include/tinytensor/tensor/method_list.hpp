// The ops that are also methods of Tensor and Variable: `x.sum(1)` calls `sum(x, 1)`.
//
// A row names the op. C++ cannot deduce a type from braces, so if an argument may be written in
// braces, the row also lists the types of the parameters after the first, up to that one (at most
// four). `Self` stands for an operand, `T` is its element type, and `struct` declares an options
// struct. A TINYTENSOR_SIZES_METHOD takes one Shape, with or without the braces.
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
TINYTENSOR_METHOD(log)
TINYTENSOR_METHOD(log1p)
TINYTENSOR_METHOD(relu)
TINYTENSOR_METHOD(rsqrt)
TINYTENSOR_METHOD(sigmoid)
TINYTENSOR_METHOD(sin)
TINYTENSOR_METHOD(sqrt)
TINYTENSOR_METHOD(tanh)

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

/// Copies and conversions.
TINYTENSOR_METHOD(clone)
TINYTENSOR_METHOD(contiguous)
TINYTENSOR_METHOD(type_as)

/// Writing in place.
TINYTENSOR_METHOD(copy_)
TINYTENSOR_METHOD(fill_)
TINYTENSOR_METHOD(lerp_)

// clang-format on
#endif
