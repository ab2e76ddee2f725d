# Installs the headers, the sources of tinytensor::compiled, and the package that
# find_package(tinytensor) reads. None of them needs a compiler to have run.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_DATADIR}/cmake/tinytensor)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/tinytensor-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/src DESTINATION ${CMAKE_INSTALL_DATADIR}/tinytensor)
install(TARGETS tinytensor EXPORT tinytensor-targets)
install(EXPORT tinytensor-targets NAMESPACE tinytensor:: DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/tinytensor-config-version.cmake
              ${CMAKE_CURRENT_LIST_DIR}/tinytensor-config.cmake
              ${CMAKE_CURRENT_LIST_DIR}/add_test.cmake
              ${CMAKE_CURRENT_LIST_DIR}/compiled.cmake
              ${CMAKE_CURRENT_LIST_DIR}/generate_and_check.cmake
              ${CMAKE_CURRENT_LIST_DIR}/optional.cmake
        DESTINATION ${package_folder})
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tinytensor)

# A project that adds this one as a subdirectory makes its own packages.
if(top_level)
  set(CPACK_GENERATOR TGZ)
  if(NOT TINYTENSOR_CUDA)
    # Text alone suits every system, so the name leaves the system out.
    set(CPACK_PACKAGE_FILE_NAME ${PROJECT_NAME}-${PROJECT_VERSION})
  endif()
  include(CPack)
endif()
