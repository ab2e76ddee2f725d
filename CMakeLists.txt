cmake_minimum_required(VERSION 3.20)
project(tinytensor VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "A header-only tensor and autograd library that PyTorch can confirm")

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)
option(TINYTENSOR_INSTALL "Add the install rules" ${top_level})
option(TINYTENSOR_BUILD_EXAMPLES "Build the examples (needs zlib)" OFF)
option(TINYTENSOR_BUILD_TESTS "Build the tests (needs zlib and Catch2 3)" OFF)
option(TINYTENSOR_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(TINYTENSOR_CUDA "Build the CUDA back end (needs nvcc)" OFF)
set(TINYTENSOR_DEVICE_TESTS "" CACHE STRING "Add the back end's tests, for: gpu or simulator")

include(GNUInstallDirs)

# Eigen 5 refuses a request for 3.4, so the version is checked afterwards.
if(NOT TARGET Eigen3::Eigen)
  find_package(Eigen3 REQUIRED NO_MODULE)
  if(Eigen3_VERSION VERSION_LESS 3.4)
    message(FATAL_ERROR "tinytensor needs Eigen 3.4 or later; ${Eigen3_DIR} has ${Eigen3_VERSION}")
  endif()
endif()
find_package(Threads REQUIRED)

add_library(tinytensor INTERFACE)
add_library(tinytensor::tinytensor ALIAS tinytensor)
target_compile_features(tinytensor INTERFACE cxx_std_20)
target_include_directories(tinytensor INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(tinytensor INTERFACE Eigen3::Eigen Threads::Threads)

if(TINYTENSOR_CUDA)
  add_subdirectory(cuda)
endif()

include(cmake/optional.cmake)
include(cmake/compiled.cmake)
include(cmake/add_test.cmake)
tinytensor_add_compiled("${PROJECT_SOURCE_DIR}/src")

if(TINYTENSOR_INSTALL)
  include(cmake/install.cmake)
endif()

if(TINYTENSOR_BUILD_EXAMPLES OR TINYTENSOR_BUILD_TESTS OR TINYTENSOR_BUILD_BENCHMARKS
   OR TINYTENSOR_DEVICE_TESTS)
  include(cmake/programs.cmake)
endif()
if(TINYTENSOR_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(TINYTENSOR_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(TINYTENSOR_BUILD_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
if(TINYTENSOR_DEVICE_TESTS)
  add_subdirectory(tests/cuda EXCLUDE_FROM_ALL)
endif()
