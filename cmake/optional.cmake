# Defines the targets that need another library, wherever this machine has that library. Both the
# source tree and the installed package read this file.

# Makes tinytensor::NAME, which only passes settings on. As a subdirectory it is a target of the
# build, since the parent project cannot see what was imported here.
function(tinytensor_add_interface name)
  if(TARGET tinytensor::${name})
    return()
  elseif(TARGET tinytensor)
    add_library(tinytensor_${name} INTERFACE)
    add_library(tinytensor::${name} ALIAS tinytensor_${name})
    set(target tinytensor_${name})
  else()
    add_library(tinytensor::${name} INTERFACE IMPORTED)
    set(target tinytensor::${name})
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 "" "" "" "LIBRARIES;FOLDERS;DEFINITIONS")
  target_link_libraries(${target} INTERFACE ${_LIBRARIES})
  target_include_directories(${target} SYSTEM INTERFACE ${_FOLDERS})
  target_compile_definitions(${target} INTERFACE ${_DEFINITIONS})
endfunction()

find_package(ZLIB QUIET)
if(ZLIB_FOUND)
  # Elsewhere iconv is part of the C library.
  tinytensor_add_interface(data LIBRARIES tinytensor::tinytensor ZLIB::ZLIB
                                          $<$<PLATFORM_ID:Darwin>:iconv>)
endif()

find_package(JPEG QUIET)
find_package(PNG QUIET)
if(ZLIB_FOUND AND JPEG_FOUND AND PNG_FOUND)
  tinytensor_add_interface(vision LIBRARIES tinytensor::data JPEG::JPEG PNG::PNG)
endif()

# protozero's headers come with no CMake package.
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
mark_as_advanced(PROTOZERO_INCLUDE_DIR)
if(PROTOZERO_INCLUDE_DIR)
  tinytensor_add_interface(onnx LIBRARIES tinytensor::tinytensor FOLDERS ${PROTOZERO_INCLUDE_DIR})
endif()

find_package(MPI QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND)
  tinytensor_add_interface(distributed LIBRARIES tinytensor::tinytensor MPI::MPI_CXX)
endif()

if(TARGET tinytensor::distributed AND TARGET tinytensor::cuda)
  find_package(CUDAToolkit QUIET)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
  mark_as_advanced(NCCL_INCLUDE_DIR NCCL_LIBRARY)
  if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    tinytensor_add_interface(nccl LIBRARIES tinytensor::distributed tinytensor::cuda ${NCCL_LIBRARY}
      FOLDERS ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS} DEFINITIONS TINYTENSOR_NCCL)
  endif()
endif()
