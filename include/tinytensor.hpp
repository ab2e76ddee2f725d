// tinytensor: tensors and autograd that PyTorch can check. This is the one header to include.
#pragma once

// What nvcc remarks on in valid host code, ours and Eigen's.
#ifdef __NVCC_DIAG_PRAGMA_SUPPORT__
#pragma nv_diagnostic push
#pragma nv_diag_suppress 780, 1406, 1675, 3189, 20012
#endif

#include "tinytensor/autograd/autocast.hpp"
#include "tinytensor/autograd/checkpoint.hpp"
#include "tinytensor/autograd/gradcheck.hpp"
#include "tinytensor/autograd/variable.hpp"
#include "tinytensor/backend/threads.hpp"
#include "tinytensor/codegen/generate_test.hpp"
#include "tinytensor/custom/custom_op.hpp"
#include "tinytensor/custom/generate_kernel_test.hpp"
#include "tinytensor/debug/monitor.hpp"
#include "tinytensor/debug/profiler.hpp"
#include "tinytensor/io/checkpoint.hpp"
#include "tinytensor/io/load_model.hpp"
#include "tinytensor/io/npy.hpp"
#include "tinytensor/io/safetensors.hpp"
#include "tinytensor/nn/nn.hpp"
#include "tinytensor/ops/ops.hpp"
#include "tinytensor/optim/adaptive.hpp"
#include "tinytensor/optim/lbfgs.hpp"
#include "tinytensor/optim/methods.hpp"
#include "tinytensor/optim/muon.hpp"
#include "tinytensor/optim/one_cycle.hpp"
#include "tinytensor/optim/plateau.hpp"
#include "tinytensor/optim/schedules.hpp"
#include "tinytensor/tensor/factory_forms.hpp"
#include "tinytensor/tensor/literal.hpp"
#include "tinytensor/tensor/print.hpp"
#include "tinytensor/tensor/random.hpp"

#ifdef __NVCC_DIAG_PRAGMA_SUPPORT__
#pragma nv_diagnostic pop
#endif
