// Every module.
#pragma once

#include "tinytensor/nn/activations.hpp"
#include "tinytensor/nn/attention.hpp"
#include "tinytensor/nn/clip.hpp"
#include "tinytensor/nn/containers.hpp"
#include "tinytensor/nn/convolution.hpp"
#include "tinytensor/nn/init.hpp"
#include "tinytensor/nn/linear.hpp"
#include "tinytensor/nn/normalization.hpp"
#include "tinytensor/nn/recurrent.hpp"
#include "tinytensor/nn/shaping.hpp"
#include "tinytensor/nn/summary.hpp"
