# Writes to missing.txt the C++ libraries that ./run must set up, by their conda-forge names,
# and to eigen.txt and protozero.txt the folders of those libraries' headers.
cmake_minimum_required(VERSION 3.20)
project(probe LANGUAGES CXX)

find_package(Eigen3 QUIET NO_MODULE)
find_package(ZLIB QUIET)
find_package(Catch2 3 QUIET)

set(missing "")
if(NOT Eigen3_FOUND OR Eigen3_VERSION VERSION_LESS 3.4)
  string(APPEND missing "eigen\n")
else()
  get_target_property(folders Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
  list(GET folders 0 folder)
  file(WRITE ${CMAKE_BINARY_DIR}/eigen.txt "${folder}\n")
endif()
if(NOT ZLIB_FOUND)
  string(APPEND missing "zlib\n")
endif()
if(NOT Catch2_FOUND)
  string(APPEND missing "catch2\n")
endif()
file(WRITE ${CMAKE_BINARY_DIR}/missing.txt "${missing}")

find_path(protozero protozero/pbf_reader.hpp)
string(REPLACE "protozero-NOTFOUND" "" protozero "${protozero}")
file(WRITE ${CMAKE_BINARY_DIR}/protozero.txt "${protozero}")
