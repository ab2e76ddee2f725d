// Loads and saves ONNX files. It needs protozero, so tinytensor.hpp leaves it out.
#pragma once

#include "tinytensor.hpp"
#include "tinytensor/onnx/model.hpp"
#include "tinytensor/onnx/save.hpp"
