// Event files for TensorBoard. It needs no other library.
#pragma once

#include "tinytensor/debug/summary_writer.hpp"
