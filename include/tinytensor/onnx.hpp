// Loads ONNX files as models of ordinary ops. It needs protozero, so tinytensor.hpp leaves it out.
#pragma once

#include "tinytensor.hpp"
#include "tinytensor/onnx/model.hpp"
