// Data sets and batches. It needs zlib: link with -lz, or with the CMake target tinytensor::data.
#pragma once

#include "tinytensor/data/csv.hpp"
#include "tinytensor/data/idx.hpp"
#include "tinytensor/data/images.hpp"
#include "tinytensor/data/loader.hpp"
