// Stands in for the plug-in in a program that loads it with dlopen, from PLUGIN_PATH.
#include <dlfcn.h>

#include <stdexcept>

struct Plugin;

const Plugin& plugin() {
  static void* const library = dlopen(PLUGIN_PATH, RTLD_NOW | RTLD_LOCAL);
  const void* functions = library != nullptr ? dlsym(library, "plugin_functions") : nullptr;
  if (functions == nullptr) throw std::runtime_error(dlerror());
  return *static_cast<const Plugin*>(functions);
}
