# What find_package(tinytensor) runs.
include(CMakeFindDependencyMacro)
if(NOT TARGET Eigen3::Eigen)
  find_dependency(Eigen3 NO_MODULE)
endif()
find_dependency(Threads)

include(${CMAKE_CURRENT_LIST_DIR}/tinytensor-targets.cmake)

# The CUDA back end is there if it was built before installing. Programs need the toolkit to link it.
if(EXISTS ${CMAKE_CURRENT_LIST_DIR}/tinytensor-cuda-targets.cmake)
  find_package(CUDAToolkit QUIET)
  if(CUDAToolkit_FOUND)
    include(${CMAKE_CURRENT_LIST_DIR}/tinytensor-cuda-targets.cmake)
  endif()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/optional.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/compiled.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/add_test.cmake)

# The package is in share/cmake/tinytensor, and the sources in share/tinytensor/src.
tinytensor_add_compiled("${CMAKE_CURRENT_LIST_DIR}/../../tinytensor/src")
