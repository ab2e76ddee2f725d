// The part of tinytensor::compiled that comes from autograd/.
#include "tinytensor/autograd/autocast.ipp"
#include "tinytensor/autograd/backward.ipp"
#include "tinytensor/autograd/checkpoint.ipp"
#include "tinytensor/autograd/engine.ipp"
#include "tinytensor/autograd/grad.ipp"
#include "tinytensor/autograd/membership.ipp"
#include "tinytensor/autograd/narrow.ipp"
#include "tinytensor/autograd/node.ipp"
#include "tinytensor/autograd/node_handle.ipp"
#include "tinytensor/autograd/op_node.ipp"
#include "tinytensor/autograd/rebuild.ipp"
#include "tinytensor/autograd/rule.ipp"
#include "tinytensor/autograd/walk.ipp"

namespace tinytensor::detail {
template RawTensor change_width<>(const RawTensor&, DType);
template NodePtr change_width<>(NodePtr, DType);
template OpNode* narrowed<>(OpNode*, DType);
template NodePtr add_narrow_gradients<>(NodePtr, NodePtr);
template void install_autocaster<>();
}  // namespace tinytensor::detail
