# A user's own .cu file that includes tinytensor.hpp, linked in both orders with a file that the host
# compiler tuned for this processor. The target nvcc_programs needs no GPU to build or to test.
enable_language(CUDA)

add_library(example_object OBJECT ${example})
target_link_libraries(example_object PRIVATE tinytensor)
target_compile_options(example_object PRIVATE
  -std=c++20 -Xcompiler=-O0 $<$<BOOL:${TINYTENSOR_WERROR}>:-Werror=all-warnings>)
# One architecture is enough here, and each costs a pass over all the headers.
set_target_properties(example_object PROPERTIES CUDA_ARCHITECTURES 80)

add_library(native_object OBJECT native_neighbour.cpp)
target_link_libraries(native_object PRIVATE tinytensor_optimized)
target_compile_options(native_object PRIVATE -O1)

add_executable(cuda_kernel $<TARGET_OBJECTS:example_object>)
add_executable(nvcc_first $<TARGET_OBJECTS:example_object> $<TARGET_OBJECTS:native_object>)
add_executable(native_first $<TARGET_OBJECTS:native_object> $<TARGET_OBJECTS:example_object>)
foreach(program cuda_kernel nvcc_first native_first)
  target_link_libraries(${program} PRIVATE tinytensor::cuda)
  set_target_properties(${program} PROPERTIES LINKER_LANGUAGE CXX)
endforeach()
add_custom_target(nvcc_programs)
add_dependencies(nvcc_programs cuda_kernel nvcc_first native_first)
add_dependencies(device_programs nvcc_programs)

if(TARGET tinytensor::nccl)
  add_executable(device_ranks ${PROJECT_SOURCE_DIR}/tests/programs/ranks.cpp)
  target_link_libraries(device_ranks PRIVATE tinytensor_unoptimized tinytensor::compiled tinytensor::nccl)
  set_target_properties(device_ranks PROPERTIES OUTPUT_NAME ranks)
  add_dependencies(nvcc_programs device_ranks)
endif()
