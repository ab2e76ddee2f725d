// JPEG and PNG files, folders of them, and transforms. It needs libjpeg-turbo and libpng: link with
// -ljpeg -lpng -lz, or with the CMake target tinytensor::vision.
#pragma once

#include "tinytensor/data/image_file.hpp"
#include "tinytensor/data/image_folder.hpp"
#include "tinytensor/data/loader.hpp"
#include "tinytensor/data/transforms.hpp"
